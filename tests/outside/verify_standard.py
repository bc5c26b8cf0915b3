"""Prints whether the standardwebhooks package accepts a request. Arguments: the secret, the headers as JSON, the body."""

import json
import sys

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

secret, headers, body = sys.argv[1:]
try:
    Webhook(secret).verify(body, json.loads(headers))
    print("accepted")
except WebhookVerificationError:
    print("refused")
