"""Checks posts with the Standard Webhooks library and the CloudEvents SDK, and prints the events.

Usage: check_posts.py POSTS.json SECRET...
"""

import json
import sys
from pathlib import Path

from cloudevents.http import from_http
from standardwebhooks import Webhook

events = []
for post in json.loads(Path(sys.argv[1]).read_text()):
    for secret in sys.argv[2:]:
        body = Webhook(secret).verify(post["body"], post["headers"])
    for item in body if isinstance(body, list) else [body]:
        event = from_http({"content-type": "application/cloudevents+json"}, json.dumps(item))
        events.append({**event.get_attributes(), "data": event.get_data()})
json.dump(events, sys.stdout)
