"""Every command, by name. To add one, write its dataclass and list it here."""

from invar.cli import corpus, encoder, workflows
from invar.cli.base import CommandGroup, Commands


def _eval() -> Commands:
    from invar.cli import evaluate

    return {
        "transfer": evaluate.EvalTransfer,
        "patch-matching": evaluate.EvalPatchMatching,
        "ood": evaluate.EvalOod,
        "figures": evaluate.EvalFigures,
        "retention": evaluate.EvalRetention,
        "replay": evaluate.EvalReplay,
        "gap": evaluate.EvalGap,
    }


def _policy() -> Commands:
    from invar.cli import policy

    return {
        "demos": policy.PolicyDemos,
        "train": policy.PolicyTrain,
        "rollout": policy.PolicyRollout,
        "export": policy.PolicyExport,
        "benchmark": policy.PolicyBenchmark,
    }


def _calibrate() -> Commands:
    from invar.cli.calibrate import CalibrateCamera, CalibratePose, CalibrateServos

    return {"pose": CalibratePose, "camera": CalibrateCamera, "servos": CalibrateServos}


def _invar() -> Commands:
    return {
        "quickstart": workflows.Quickstart,
        "adapt": workflows.Adapt,
        "render": corpus.Render,
        "inspect": corpus.Inspect,
        "pretrain": encoder.Pretrain,
        "ablate": workflows.Ablate,
        "export": encoder.Export,
        "publish": encoder.Publish,
        "eval": CommandGroup("Measure an encoder beside its backbone.", _eval),
        "policy": CommandGroup("Train policies on a frozen encoder, and score them.", _policy),
        "calibrate": CommandGroup("Fit the simulator to real recordings.", _calibrate),
        "doctor": workflows.Doctor,
    }


INVAR = CommandGroup("Train a vision encoder that ignores appearance.", _invar)
