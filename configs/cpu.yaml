# The server on a processor.
#     serve run configs/cpu.yaml

http_options:
  # Without this line Ray listens on every interface. Any other address needs EARFUL_API_KEY, or no_auth in args.
  host: 127.0.0.1
  port: 8000

# Serve's throughput mode, and HAProxy, which Ray has on Linux only: elsewhere, delete this block.
controller_options:
  runtime_env:
    env_vars:
      RAY_SERVE_THROUGHPUT_OPTIMIZED: "1"
      RAY_SERVE_ENABLE_HA_PROXY: "1"
      RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S: "86400"
      RAY_SERVE_HAPROXY_LOG_TARGET: /dev/null
      RAY_SERVE_HAPROXY_METRICS_ENABLED: "0"
      RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S: "1"

applications:
  - name: earful
    import_path: app:deploy
    # Any of the settings in docs/server.md.
    args:
      device: cpu
