# /etc/profile resets PATH in login shells.
if [ -d /usr/local/nvidia/bin ]; then PATH="/usr/local/nvidia/bin:$PATH"; fi
export PATH="/opt/venv/bin:$PATH" VIRTUAL_ENV=/opt/venv
