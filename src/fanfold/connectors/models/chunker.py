"""Declares the settings of `text_chunker`, for every dialect."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal, TypedDict

from msgspec import field

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import UsageError
from fanfold.base.settings import Doc, Range, Settings
from fanfold.connectors.extras import require_extra
from fanfold.connectors.models.declaration import as_text
from fanfold.functions.chunking import MARKDOWN_SEPARATORS, SEPARATORS, Chunker, count_bytes, count_graphemes

_USUAL_OVERLAP = 100
_Kept = Annotated[bool, Doc("Has no effect, since nothing is ever left out.")]
_Special = Annotated[list[str], Doc("Has no effect, since special tokens count as ordinary text.")]


class Chunk(TypedDict):
    index: int
    count: int
    """How many chunks its text has."""
    text: str


class TextChunker(Settings, frozen=True, kw_only=True):
    """Cuts a text into chunks, at the strongest separator that lets each fit."""

    strategy: Annotated[
        Literal["recursive_character", "markdown", "token"],
        Doc("`markdown` also starts a chunk at each heading. `token` measures in tokens."),
    ] = "recursive_character"
    chunk_size: Annotated[int, Doc("The longest chunk."), Range(1)] = 512
    chunk_overlap: Annotated[
        int | None,
        Doc("The most overlap between chunks. By default 100, or a fifth of the size if less."),
        Range(0),
    ] = None
    separators: Annotated[list[str], Doc("Where to cut, in order of preference.")] = field(
        default_factory=lambda: list(SEPARATORS)
    )
    length_measure: Annotated[
        Literal["runes", "graphemes", "utf8", "token"], Doc("Code points, visible characters, bytes or tokens.")
    ] = "runes"
    token_encoding: Annotated[str, Doc("The name of a tiktoken encoding, which is downloaded on first use.")] = (
        "cl100k_base"
    )
    allowed_special: _Special = []
    disallowed_special: _Special = []
    include_code_blocks: _Kept = False
    keep_reference_links: _Kept = False

    @cached_property
    def chunker(self) -> Chunker:
        """Raises ValueError."""
        size, overlap = self.chunk_size, self.chunk_overlap
        if overlap is not None and overlap >= size:
            raise ValueError(f"the overlap, {overlap}, must be less than the size of a chunk, {size}")
        separators, is_markdown = tuple(map(str, self.separators)), self.strategy == "markdown"
        if is_markdown and separators == SEPARATORS:
            separators = MARKDOWN_SEPARATORS
        overlap = min(_USUAL_OVERLAP, size // 5) if overlap is None else overlap
        return Chunker(size, overlap, separators, self._measure(), is_markdown)

    @property
    def description(self) -> str:
        """What decides where the cuts fall. A retry is refused if that has changed under its failed chunks."""
        measure = self.token_encoding if "token" in (self.strategy, self.length_measure) else self.length_measure
        return f"{self.strategy} {self.chunk_size} {self.chunker.overlap} {measure} {self.chunker.separators}"

    def check(self) -> None:
        try:
            _ = self.chunker
        except (ValueError, UsageError) as error:
            raise flow_error(str(error), self.span()) from None

    def chunks(self, text: Any) -> list[str]:
        return self.chunker.chunks(as_text(text))

    def numbered(self, text: Any) -> list[Chunk]:
        chunks = self.chunks(text)
        return [{"index": index, "count": len(chunks), "text": chunk} for index, chunk in enumerate(chunks)]

    def _measure(self) -> Callable[[str], int] | None:
        if "token" in (self.strategy, self.length_measure):
            return _token_counter(str(self.token_encoding))
        return {"utf8": count_bytes, "graphemes": count_graphemes}.get(self.length_measure)


def _token_counter(name: str) -> Callable[[str], int]:
    require_extra("tokens", "tiktoken", "chunks that are measured in tokens")
    import tiktoken

    if name not in tiktoken.list_encoding_names():
        raise ValueError(f"`{name}` is not one of the encodings {', '.join(tiktoken.list_encoding_names())}")
    try:
        encoding = tiktoken.get_encoding(name)
    except OSError as error:
        hint = "without a network, name a folder that has it in TIKTOKEN_CACHE_DIR"
        raise ValueError(f"the encoding `{name}` cannot be downloaded ({type(error).__name__}); {hint}") from None
    return lambda text: len(encoding.encode_ordinary(text))
