"""Starts the gateway of LLM-Rosetta in its own environment: `rosetta.py PORT UPSTREAM_URL`."""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from llm_rosetta.gateway import main
from llm_rosetta.gateway.keystore import KeyStore

port, upstream = sys.argv[1:]
CONFIG = {
    "providers": {"anthropic": {"api_key": "unused", "base_url": upstream}},
    "models": {"claude-sonnet-4-6": "anthropic"},
    "server": {"host": "127.0.0.1", "port": int(port)},
}

with TemporaryDirectory() as folder:
    (config := Path(folder, "config.jsonc")).write_text(json.dumps(CONFIG))
    KeyStore(Path(folder, "keys.db")).create(manual_key=os.environ["GATEWAY_KEY"])
    sys.argv[1:] = ["--config", str(config), "--data-dir", folder]
    main()
