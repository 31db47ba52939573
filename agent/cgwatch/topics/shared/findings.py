"""From a diagnosis to a finding."""

from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.finding import Finding


def finding_of(diagnosis: Diagnosis) -> Finding:
    """The diagnosis must have a reason and a severity."""
    assert diagnosis.reason is not None
    assert diagnosis.severity is not None
    return Finding(
        reason=diagnosis.reason,
        subject=diagnosis.subject,
        resource=diagnosis.resource,
        cause=diagnosis.cause,
        severity=diagnosis.severity,
        message=diagnosis.message,
        evidence=diagnosis.evidence,
        fix=diagnosis.fix,
    )
