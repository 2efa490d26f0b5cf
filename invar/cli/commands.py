"""A function for each command. Each imports only what it needs, after checking that it is there."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invar.cli import tables
from invar.errors import InvarError, require_extras
from invar.report import summaries

if TYPE_CHECKING:
    from invar.data.shards import Corpus


def quickstart(args: Namespace) -> None:
    require_extras("sim", "train", "eval")
    from invar.config import load
    from invar.generate import RenderConfig
    from invar.pretrain import PretrainConfig
    from invar.workflows.quickstart import quickstart

    overrides = _by_section(args)
    rendering = load(RenderConfig, "render", args.config, overrides["render"])
    training = load(PretrainConfig, "pretrain", args.config, overrides["pretrain"])
    tables.show(summaries.patch_matching(quickstart(rendering, training, args.out)))
    print(f"Report:  {args.out / 'report.html'}")
    print(f"Encoder: invar.load({str(args.out / 'encoder')!r})")


def adapt(args: Namespace) -> None:
    require_extras("sim", "train", "eval")
    if not (args.mjcf or args.twin):
        raise InvarError("Give --mjcf a scene, or --twin a folder from `invar calibrate pose`.")
    overrides = _by_section(args)
    from invar.workflows.adapt import Request, adapt

    request = Request(
        mjcf=args.mjcf,
        states=args.states,
        twin=args.twin,
        photos=args.photos,
        real_pairs=args.real_pairs,
        real_episodes=tuple(args.real_episodes),
        tools=tuple(args.tool),
        recipe=args.config,
        render_overrides=overrides["render"],
        pretrain_overrides=overrides["pretrain"],
    )
    result = adapt(request, args.out)
    summary = summaries.transfer if args.twin else summaries.patch_matching
    tables.show(summary(result), result["warnings"])
    print(result["verdict"])
    print(f"Report:  {args.out / 'report.html'}")
    print(f"Encoder: invar.load({str(args.out / 'encoder')!r})")


def _by_section(args: Namespace) -> dict[str, dict[str, Any]]:
    """For a command that both renders and trains, whose flags must say which they are for."""
    overrides: dict[str, dict[str, Any]] = {"render": {}, "pretrain": {}}
    for name, value in args.overrides.items():
        section, _, field = name.partition(".")
        if section not in overrides or not field:
            raise InvarError(
                f"--{name} is not a flag of `invar {args.run}`. Name a field with its section, "
                "such as --render.pairs or --pretrain.steps."
            )
        overrides[section][field] = value
    return overrides


def render(args: Namespace) -> None:
    require_extras("sim")
    from invar.config import load
    from invar.generate import RenderConfig, render_corpus

    config = load(RenderConfig, "render", args.config, args.overrides)
    tables.corpus(render_corpus(config, args.out))


def inspect(args: Namespace) -> None:
    from invar.data.shards import Corpus
    from invar.data.shards.inspect import draw_contact_sheet, verify
    from invar.data.shards.manifest import REPAIR

    if args.key and not args.video:
        raise InvarError("--key picks the episode to film. Add --video FILE.mp4.")
    if args.video and args.video.suffix.lower() != ".mp4":
        raise InvarError(f"The video is MP4. Name it {args.video.with_suffix('.mp4')}.")
    corpus = Corpus.read(args.corpus)
    for flag, path in (("--sheet", args.sheet), ("--video", args.video)):
        if path and path.exists():
            raise InvarError(f"{path} already exists. Give {flag} a new file, or delete it.")
    findings = verify(corpus)
    tables.corpus(corpus)
    tables.mix(findings.mix)
    if findings.whole:
        sheet = args.sheet or corpus.folder / "contact-sheet.png"
        try:
            draw_contact_sheet(replace(corpus, shards=findings.whole), sheet)
            print(f"Contact sheet: {sheet}")
        except OSError as error:  # a read-only corpus can still be sound
            print(f"No contact sheet: {sheet}: {error.strerror}. Give --sheet another place.")
    if findings.problems:
        problems = "".join(f"\n  {problem}" for problem in findings.problems)
        raise InvarError(f"{corpus.folder} is damaged:{problems}\n{REPAIR}")
    print("Every shard matches its checksum, and every sample decodes.")
    if args.video or args.redraw:
        _draw_again(corpus, args)


def _draw_again(corpus: "Corpus", args: Namespace) -> None:
    require_extras("sim")
    from invar.sim.render.gl import find_backend

    find_backend().activate()
    from invar.generate import rerender

    stage = rerender.open_stage(corpus)
    if args.video:
        rerender.film(stage, corpus.find(args.key or f"{corpus.shards[0].name}-00000"), args.video)
        print(f"Video: {args.video}")
    if args.redraw:
        same, count = rerender.count_identical(stage, corpus, args.redraw)
        print(f"Drawn again from their records: {same} of {count} samples are identical.")
        if same < count:
            raise InvarError(
                "Some samples came out differently. That is expected only with another OpenGL "
                "renderer, or other versions, than those under 'made_with' in the manifest."
            )


def pretrain(args: Namespace) -> None:
    require_extras("train")
    from invar.config import load
    from invar.pretrain import PretrainConfig, pretrain

    pretrain(load(PretrainConfig, "pretrain", args.config, args.overrides), args.data, args.out)


def ablate(args: Namespace) -> None:
    require_extras("train", "eval")
    from invar.report.ablation import summary
    from invar.workflows.ablation.config import read_study
    from invar.workflows.ablation.study import TABLE, Study

    study = Study(*read_study(args.config, args.overrides), args.data, args.out)
    tables.show([summary(study.run())])
    print(f"Table: {args.out / TABLE}")
    if study.failures:
        raise InvarError("\n  ".join(["These are missing from the table:", *study.failures]))


def export(args: Namespace) -> None:
    if args.onnx is not None:
        require_extras("onnx")
    from invar.encoder.loading import load_backbone
    from invar.encoder.saving import save_encoder

    if ((run := Path(args.source).expanduser()) / "run.json").exists():
        require_extras("train")
        from invar.pretrain import export

        export(run, args.out, args.checkpoint or "best", args.strength or 1)
    elif args.checkpoint or args.strength:
        flag = "--checkpoint" if args.checkpoint else "--strength"
        raise InvarError(f"{args.source} is no run, and has no checkpoints. Leave {flag} out.")
    else:
        save_encoder(load_backbone(args.source), args.out)
    print(f"Encoder: invar.load({str(args.out)!r})")
    if args.onnx is not None:
        from invar.encoder.onnx import export_onnx

        backbone = load_backbone(args.out.absolute())
        for size in args.onnx or [(224, 224)]:
            print(f"ONNX:    {export_onnx(backbone, args.out, size)}", flush=True)


def publish(args: Namespace) -> None:
    from invar.encoder.hub import gather, upload

    files = gather(args.encoder, args.repo)
    for name, file in files.items():
        size = file.stat().st_size if isinstance(file, Path) else len(file)
        print(f"{size / 1e6:8.2f} MB  {name}")
    visibility = "public" if args.public else "private"
    if args.dry_run:
        print(f"Nothing was sent. These files would go to the {visibility} model {args.repo}.")
        return
    commit = upload(files, args.repo, args.public, args.replace)
    print(f"Published ({visibility}): invar.load({args.repo!r}, revision={commit!r})")


def doctor(_: Namespace) -> None:
    from invar.workflows.doctor import examine

    healthy = True
    for finding in examine():
        tables.finding(finding.subject, finding.works, finding.detail)
        healthy &= finding.works
    if not healthy:
        sys.exit(1)
