#!/bin/sh
# assemble.sh FOLDER [REQUIREMENT...]: on Linux, gather Windows' Python and the daemon into FOLDER.
# It needs pip, and micromamba, mamba or conda. Run it from the project's root.
set -eu
folder=$1
shift
conda=$(command -v micromamba || command -v mamba || command -v conda)
"$conda" create --yes --quiet --override-channels --channel conda-forge --platform win-64 \
    --prefix "$folder" python=3.11
"${PYTHON:-python3}" -m pip install --quiet --no-compile --upgrade --constraint constraints.txt \
    --platform win_amd64 --python-version 3.11 --only-binary=:all: \
    --target "$folder/Lib/site-packages" . "$@"
