# /etc/profile resets PATH in login shells. Put the image's back, followed by any other folders.
PATH=$(
    path=$(cat /opt/jaxstack/path.txt 2> /dev/null || echo /opt/venv/bin)
    set -f
    IFS=:
    for folder in $PATH; do
        case ":$path:" in *":$folder:"*) ;; *) path=$path:$folder ;; esac
    done
    printf %s "$path"
)
export PATH VIRTUAL_ENV=/opt/venv
