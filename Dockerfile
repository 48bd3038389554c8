# Debian 13. A base that already has the packages below needs no mirror.
ARG BASE=debian:13-slim
# Where the Python packages are installed. It must have the same Python as BASE, or none.
ARG BUILDER=${BASE}

FROM ${BUILDER} AS build
RUN python3 -m pip --version \
    || { apt-get update && apt-get install -y --no-install-recommends python3-pip; }
WORKDIR /usr/local/lib/kube-proxy-py
COPY pyproject.toml constraints.txt /source/
# The daemon uses `kubernetes` for credential plugins alone. Its generated APIs, its asyncio client
# and what only that needs are three quarters of all that pip installs.
RUN python3 -c "import sys, tomllib; \
print(*tomllib.load(sys.stdin.buffer)['project']['dependencies'], sep='\n')" \
        < /source/pyproject.toml > /source/requirements.txt \
    && python3 -m pip install --quiet --no-cache-dir --no-compile --only-binary=:all: \
        --root-user-action=ignore --target=. -c /source/constraints.txt -r /source/requirements.txt \
    && find kubernetes/client/api kubernetes/client/models -name '*.py' ! -name __init__.py -delete \
    && rm -rf bin kubernetes/aio aio* attr* frozenlist* multidict* propcache* yarl* \
    && python3 -m compileall -q -j0 --invalidation-mode=unchecked-hash .

FROM ${BASE}
# iptables holds both variants. Only `doctor` and `collect` run nft and ipset.
RUN packages="ca-certificates ipset iptables kmod nftables python3"; \
    dpkg --status $packages > /dev/null 2>&1 \
    || { apt-get update && apt-get install -y --no-install-recommends $packages \
        && rm -rf /var/lib/apt/lists/*; }
COPY --from=build /usr/local/lib/kube-proxy-py /usr/local/lib/kube-proxy-py
COPY proxy /usr/local/lib/kube-proxy-py/proxy
COPY fakes /usr/local/lib/kube-proxy-py/fakes
COPY simulator /usr/local/lib/kube-proxy-py/simulator
# Python imports from the folder where a script really lies. kubeadm's DaemonSet runs kube-proxy,
# and kops runs that through /go-runner.
RUN cd /usr/local/lib/kube-proxy-py \
    && printf '#!/usr/bin/python3\nfrom proxy.main import main\n\nmain()\n' > kube-proxy-py \
    && sed s/proxy.main/proxy.go_runner/ kube-proxy-py > go-runner \
    && printf '#!/usr/bin/python3\nimport simulator.cli.__main__\n' > kube-proxy-sim \
    && chmod 755 kube-proxy-py go-runner kube-proxy-sim \
    && ln -s usr/local/lib/kube-proxy-py/go-runner /go-runner \
    && ln -s ../lib/kube-proxy-py/kube-proxy-py /usr/local/bin/kube-proxy-py \
    && ln -s kube-proxy-py /usr/local/bin/kube-proxy \
    && ln -s ../lib/kube-proxy-py/kube-proxy-sim /usr/local/bin/kube-proxy-sim \
    && chmod 755 proxy/status/probe.py \
    && ln -s ../lib/kube-proxy-py/proxy/status/probe.py /usr/local/bin/kube-proxy-probe \
    && python3 -m compileall -q --invalidation-mode=unchecked-hash proxy fakes simulator \
    && python3 -c "import proxy.cluster.plugins, proxy.daemon.app, simulator.cli.doctor"
ENTRYPOINT ["/usr/local/bin/kube-proxy"]
