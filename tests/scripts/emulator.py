"""Starts ministack with some corrections. They use private names, which is why its version is pinned."""

import json
from typing import Any

from ministack.app import main
from ministack.core import iam_actions
from ministack.services import lambda_svc, scheduler

stored_concurrency = lambda_svc._sqs_esm_concurrency
stored_resource = iam_actions.extract_resource_arn
stored_context = iam_actions.dynamodb_service_context


def concurrency(*arguments: Any) -> int:
    """CloudFormation turns a Number parameter back into a number; ministack leaves this one as text."""
    return int(stored_concurrency(*arguments))


def resource(service: str, method: str, path: str, headers: dict[str, str], body: bytes, *rest: Any) -> str:
    """IAM judges a new schedule by its own group; ministack takes every one for the default group's."""
    arn: str = stored_resource(service, method, path, headers, body, *rest)
    if service == "scheduler" and method == "POST":
        return arn.replace(":schedule/default/", f":schedule/{json.loads(body).get('GroupName', 'default')}/")
    return arn


def context(body: bytes) -> dict[str, Any]:
    """ministack leaves out dynamodb:LeadingKeys, and a policy that limits it would then allow every partition."""
    request = json.loads(body or b"{}")
    key = (request.get("Key") or request.get("Item") or {}).get("pk")
    key = key or request.get("ExpressionAttributeValues", {}).get(":pk")
    return {**stored_context(body), **({"dynamodb:LeadingKeys": [key["S"]]} if key else {})}


if __name__ == "__main__":
    lambda_svc._sqs_esm_concurrency = concurrency
    iam_actions.extract_resource_arn = resource
    iam_actions.dynamodb_service_context = context
    # Otherwise schedules fire up to ten seconds late.
    scheduler._SCHEDULE_TICK_INTERVAL = 0.25
    main()
