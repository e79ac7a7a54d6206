"""The machine that jaxstack runs on: processes, threads, files and progress."""
