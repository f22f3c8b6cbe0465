"""Run every peer and gateway, and write the two pages: `python -m scoreboard FOLDER`."""

import sys
from pathlib import Path

from accumulator.conformance.cases import load_cases
from accumulator.conformance.peers import PEERS
from scoreboard.faults import faults_page, run_peers
from scoreboard.gateways import GATEWAYS, grade
from scoreboard.scores import scores_page

cases = load_cases()
gateways = [card for peer, routes in GATEWAYS for card in grade(peer, routes, cases)]
peers, witnesses = run_peers(list(PEERS), cases)
for name, page in [
    ("scoreboard.md", scores_page(peers, gateways)),
    ("peer-faults.md", faults_page(peers, gateways, witnesses)),
]:
    Path(sys.argv[1], name).write_bytes(page.encode(errors="backslashreplace"))
