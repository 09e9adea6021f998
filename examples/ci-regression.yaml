# yaml-language-server: $schema=../docs/plan.schema.json
#
# Fail a change that makes serving slower. Each build has its own environment. docs/ci.md has the job.
# Run it once with --aa, to learn how small a loss this machine can tell from noise.
name: serving-regression
model: HuggingFaceTB/SmolLM2-135M-Instruct

engine:
  url: http://127.0.0.1:0                    # a free port, so that jobs can share a runner
  start: $BUILD/bin/vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1 --port $SEATRIAL_PORT

arms:
  main: {env: {BUILD: ./venv-main}}
  change: {env: {BUILD: ./venv-change}}

workloads:
  chat: {kind: synthetic, requests: 400, concurrency: [1, 32], input_tokens: 500, output_tokens: 100}

gates:
  - name: No regression
    kind: compare
    workloads: [chat]
    pairs: 6
    require:                                 # "inconclusive" exits with 3, and is no pass
      - ttft.p50 worsens <= 5%
      - throughput worsens <= 3%
      - error_rate == 0
    observe:
      - itl.p99 worsens <= 10%
