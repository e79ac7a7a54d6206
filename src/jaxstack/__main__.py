from jaxstack.cli import main

main()
