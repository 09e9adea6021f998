#!/bin/sh
# Starts vLLM with the KV cache that $KV_CACHE names: none, lmcache or seatrial.
# Arguments go to `vllm serve`. Whatever this starts, Seatrial stops.
set -eu
python=${SEATRIAL_VLLM_PYTHON:-python3}

export VLLM_SERVER_DEV_MODE=1  # for POST /reset_prefix_cache
export VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 LMCACHE_TRACK_USAGE=false
export VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
# These matter only to a CPU build.
export VLLM_CPU_KVCACHE_SPACE="${VLLM_CPU_KVCACHE_SPACE:-1}" VLLM_CPU_OMP_THREADS_BIND=nobind
export OMP_NUM_THREADS="${OMP_NUM_THREADS:-2}"

both='"kv_role": "kv_both", "kv_load_failure_policy": "recompute"'
case $KV_CACHE in
none) ;;
seatrial)
    set -- "$@" --kv-transfer-config '{"kv_connector": "SeatrialConnector",
        "kv_connector_module_path": "seatrial.kv.adapters.vllm", '"$both}"
    ;;
lmcache)
    port=${LMCACHE_PORT:-5555}
    "$(dirname "$(command -v "$python")")/lmcache" server --host 127.0.0.1 --port "$port" \
        --http-host 127.0.0.1 --http-port "${LMCACHE_HTTP_PORT:-8090}" \
        --l1-size-gb 1 --no-l1-use-lazy --eviction-policy LRU --supported-transfer-mode auto \
        --l2-adapter "$LMCACHE_STORAGE" &
    set -- "$@" --kv-transfer-config '{"kv_connector": "LMCacheMPConnector", '"$both"',
        "kv_connector_extra_config": {"lmcache.mp.host": "tcp://127.0.0.1", "lmcache.mp.port": '"$port}}"
    ;;
*)
    echo "KV_CACHE is \"$KV_CACHE\". Set it to none, lmcache or seatrial." >&2
    exit 2
    ;;
esac

exec "$python" -m vllm.entrypoints.cli.main serve "$@" \
    --host 127.0.0.1 --port "$SEATRIAL_PORT" --enable-prompt-tokens-details
