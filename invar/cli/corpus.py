"""`invar render` and `invar inspect`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from invar._utils.options import Arg, OptionalFile
from invar.cli import tables
from invar.cli.base import Command, RecipeCommand, Section, SplitOptions, options
from invar.errors import InvarError, require_extras

if TYPE_CHECKING:
    from invar.data.shards import Corpus


@options
class Render(RecipeCommand):
    """Render pairs of clean and randomized views into a corpus."""

    EXTRAS = ("sim",)
    COMMON = ("--pairs", "--mjcf", "--states", "--twin", "--camera", "--seed", "--workers")

    out: Annotated[Path, Arg("CORPUS")]
    """A new folder, or one to resume."""

    @staticmethod
    def sections() -> list[Section]:
        from invar.generate import RenderConfig

        return [Section("render", RenderConfig)]

    def run(self) -> None:
        from invar.generate import RenderConfig, render_corpus

        tables.show_corpus(render_corpus(self.load(RenderConfig), self.out))


@options
class Inspect(Command):
    """Verify a corpus, and draw a contact sheet of it."""

    corpus: Annotated[tuple[str, ...], Arg("CORPUS", positional=True, many=True)]
    """One or more corpora: folders, URLs, or patterns such as 'shard-{000..099}.tar'."""
    splits: SplitOptions
    """Tars without a manifest."""
    sheet: OptionalFile = None
    """Where to write the contact sheet. By default, in a local corpus from `invar render`."""
    video: OptionalFile = None
    """Write a video of one episode here, as MP4."""
    key: Annotated[str | None, Arg("KEY")] = None
    """The sample whose episode the video shows. By default, the first."""
    redraw: int | None = None
    """Render this many samples of each split again from their records, and compare them."""

    def run(self) -> None:
        from invar.data.shards.inspect import draw_contact_sheet, verify
        from invar.data.shards.opening import read_corpus, repair

        if self.key and not self.video:
            raise InvarError("--key picks the episode of the video. Add --video FILE.mp4.")
        if self.video and self.video.suffix.lower() != ".mp4":
            raise InvarError(f"The video is MP4. Name it {self.video.with_suffix('.mp4')}.")
        corpus = read_corpus(self.corpus, self.splits.patterns)
        if (self.video or self.redraw) and corpus.label and not corpus.config:
            raise InvarError("--video and --redraw need one corpus from `invar render`.")
        for flag, path in (("--sheet", self.sheet), ("--video", self.video)):
            if path and path.exists():
                raise InvarError(f"{path} already exists. Give {flag} a new file, or delete it.")
        verification = verify(corpus)
        tables.show_corpus(corpus)
        tables.show_counts(verification.label_counts)
        if corpus.label and not self.sheet:
            print("For a contact sheet, add --sheet FILE.png.")
        elif verification.intact:
            sheet = self.sheet or corpus.folder / "contact-sheet.png"
            try:
                draw_contact_sheet(replace(corpus, shards=verification.intact), sheet)
                print(f"Contact sheet: {sheet}")
            except OSError as error:  # A read-only corpus can still be sound.
                print(f"No contact sheet: {sheet}: {error.strerror}. Give --sheet another place.")
        if verification.problems:
            problems = "".join(f"\n  {problem}" for problem in verification.problems)
            raise InvarError(f"{corpus.name} is damaged:{problems}\n{repair(corpus)}")
        has_checksums = bool(corpus.config) or not corpus.label
        state = "matches its checksum" if has_checksums else "is whole"
        print(f"Every shard {state}, and every sample decodes.")
        if self.video or self.redraw:
            self._rerender(corpus)

    def _rerender(self, corpus: "Corpus") -> None:
        require_extras("sim")
        from invar.sim.render.gl import find_backend

        find_backend().activate()
        from invar.generate import rerender

        renderer = rerender.open_setup(corpus)
        if self.video:
            sample = corpus.find(self.key or f"{corpus.shards[0].name}-00000")
            rerender.write_episode_video(renderer, sample, self.video)
            print(f"Video: {self.video}")
        if self.redraw:
            identical, count = rerender.count_identical(renderer, corpus, self.redraw)
            print(
                f"Rendered again from their records: {identical} of {count} samples are identical."
            )
            if identical < count:
                raise InvarError(
                    "Some samples came out differently. That is expected only with another OpenGL "
                    "renderer, or other versions, than those under 'made_with' in the manifest."
                )
