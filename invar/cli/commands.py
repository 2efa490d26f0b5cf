"""Every command, by name. To add one, write its dataclass and list it here."""

from invar.cli import calibrate, corpus, encoder, evaluate, policy, workflows
from invar.cli.base import CommandGroup

INVAR = CommandGroup(
    "Train a vision encoder that ignores appearance.",
    {
        "quickstart": workflows.Quickstart,
        "adapt": workflows.Adapt,
        "render": corpus.Render,
        "inspect": corpus.Inspect,
        "pretrain": encoder.Pretrain,
        "ablate": workflows.Ablate,
        "export": encoder.Export,
        "publish": encoder.Publish,
        "eval": CommandGroup(
            "Measure an encoder beside its backbone.",
            {
                "transfer": evaluate.EvalTransfer,
                "patch-matching": evaluate.EvalPatchMatching,
                "ood": evaluate.EvalOod,
                "figures": evaluate.EvalFigures,
                "retention": evaluate.EvalRetention,
                "replay": evaluate.EvalReplay,
                "gap": evaluate.EvalGap,
            },
        ),
        "policy": CommandGroup(
            "Train policies on a frozen encoder, and score them in closed loop.",
            {
                "demos": policy.PolicyDemos,
                "train": policy.PolicyTrain,
                "rollout": policy.PolicyRollout,
                "benchmark": policy.PolicyBenchmark,
            },
        ),
        "calibrate": CommandGroup(
            "Fit the simulator to real recordings (system identification).",
            {
                "pose": calibrate.CalibratePose,
                "camera": calibrate.CalibrateCamera,
                "servos": calibrate.CalibrateServos,
            },
        ),
        "doctor": workflows.Doctor,
    },
)
