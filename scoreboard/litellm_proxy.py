"""Starts the LiteLLM proxy in its own environment: `litellm_proxy.py PORT UPSTREAM_URL`."""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

port, upstream = sys.argv[1:]
os.environ |= {"ANTHROPIC_API_BASE": upstream, "ANTHROPIC_API_KEY": "unused"}  # For /anthropic.

ROUTES = {
    "claude-sonnet-4-6": {"model": "anthropic/claude-sonnet-4-6", "api_base": upstream},
    # To Chat Completions and back: the proxy calls itself as if it were another vendor.
    "translated": {
        "model": "hosted_vllm/claude-sonnet-4-6",
        "api_base": f"http://127.0.0.1:{port}/v1",
        "api_key": os.environ["LITELLM_MASTER_KEY"],
    },
}
CONFIG = {
    "model_list": [
        {"model_name": name, "litellm_params": {"api_key": "unused"} | route}
        for name, route in ROUTES.items()
    ],
    "litellm_settings": {"telemetry": False},
    "router_settings": {"num_retries": 0, "disable_cooldowns": True},
}

with TemporaryDirectory() as folder:
    from litellm import run_server

    (config := Path(folder, "config.yaml")).write_text(json.dumps(CONFIG))
    run_server(["--config", config, "--host", "127.0.0.1", "--port", port, "--telemetry", "False"])
