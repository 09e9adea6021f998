# On vLLM, does LMCache beat recomputing a conversation, and does Seatrial then beat LMCache?
#   SEATRIAL_VLLM_PYTHON=/path/to/python seatrial run examples/vllm-kv/plan.yaml
# That Python needs vLLM, LMCache and Seatrial. The sizes suit a CPU: raise them for real cards.
name: recompute, LMCache and Seatrial on vLLM
model: HuggingFaceTB/SmolLM2-135M-Instruct

engine:
  url: http://127.0.0.1:0
  start: >-
    ./serve.sh HuggingFaceTB/SmolLM2-135M-Instruct
    --dtype float32 --max-model-len 8192 --enforce-eager
  reset: ./reset.py
  ready_timeout: 10min

arms:                            # each is tried against the last that passed
  recompute:
    env: {KV_CACHE: none}
  lmcache:
    env:
      KV_CACHE: lmcache
      LMCACHE_STORAGE: '{"type": "fs_native", "base_path": "./kv-lmcache", "use_odirect": true}'
    storage: [./kv-lmcache]
  seatrial:
    env: {KV_CACHE: seatrial, SEATRIAL_KV_TIERS: "ram=1GB,./kv-seatrial=10GB"}
    storage: [./kv-seatrial]

workloads:
  # Just over a multiple of LMCache's 256 tokens, so that both caches restore the same ones.
  # Much shorter, and LMCache's fixed costs leave its gain too near the limit to call.
  restore: {kind: restore, conversations: 1, input_tokens: 2054, output_tokens: 4}

gates:
  - name: G3 benefit
    kind: compare
    workloads: [restore]
    pairs: 4
    on_failure: continue
    require:
      - restore.ttft.p50 improves >= 25%
      - restore.error_rate == 0
