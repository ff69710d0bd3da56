"""Any other Hugging Face processor. Its geometry is unknown, so it is run on blank images."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlmprep.core.arrays import Ints
from vlmprep.core.conversation import TAG, Conversation, Message, parts_of
from vlmprep.core.errors import UsageError
from vlmprep.core.problems import Problem
from vlmprep.models.counts.facts import ImageFacts, TextCounts, VideoFacts
from vlmprep.models.families.family import Family, Processing
from vlmprep.models.text.prompts import Countable, Prompts
from vlmprep.models.text.turn_checks import omissions, survey_turns


class OtherFamily(Family):
    """Prices each item as its placeholder alone: `ProcessorPrompts` has already counted the rest."""

    name = "another family"
    encoders = ("processor",)
    trainers = ("bridge",)
    temporal_patch = 1
    patch_pixels = 28 * 28
    frame_pixels = 602112

    def __init__(self, processing: Processing) -> None:
        pass

    def image_tokens(
        self, width: Ints, height: Ints, min_pixels: int | None = None, max_pixels: int | None = None
    ) -> Ints:
        return np.ones_like(width)

    def video_tokens(
        self,
        frames: Ints,
        width: Ints,
        height: Ints,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
    ) -> Ints:
        return np.ones_like(width)


class ProcessorPrompts(Prompts):
    includes_media = True

    def __init__(self, folder: Path) -> None:
        from transformers import AutoProcessor

        try:
            self._processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            self._tokenizer = self._processor.tokenizer
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise UsageError(f"transformers can't load the processor in {folder}: {cause}") from error
        names = (getattr(self._processor, f"{kind}_token", None) for kind in ("image", "video"))
        self._placeholders = [self._tokenizer.convert_tokens_to_ids(str(name)) for name in names if name]
        # Structure comes from the tokens that the template, the processor or the tokenizer has a use for.
        uses = [*vars(self._processor).values(), *self._tokenizer.special_tokens_map.values()]
        used = "\n".join(use for use in uses if isinstance(use, str))
        special = (token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special)
        self._control = [token for token in special if token in used and not TAG.fullmatch(token)]

    def count_text(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def control_tokens_in(self, text: str) -> list[str]:
        return [token for token in self._control if token in text]

    def merges_with_marker(self, answer: str) -> bool:
        return False

    def _render(self, messages: list[Message], **options: Any) -> str:
        typed = [message | {"content": parts_of(message["content"])} for message in messages]
        return str(self._processor.apply_chat_template(typed, tokenize=False, **options)) if typed else ""

    def spans(self, conversation: Conversation) -> list[tuple[str, bool]]:
        """An answer is what its turn adds to the prompt that asks for it."""
        messages, tools = conversation.messages, conversation.tools
        prompt, spans, done = self._render(messages, tools=tools), [], 0
        for index, turn in enumerate(messages):
            if turn["role"] == "assistant":
                start = len(self._render(messages[:index], tools=tools, add_generation_prompt=True))
                end = len(self._render(messages[: index + 1], tools=tools))
                spans += [(prompt[done:start], False), (prompt[start:end], True)]
                done = end
        return [*spans, (prompt[done:], False)]

    def template_problems(self, conversation: Conversation) -> int:
        try:
            spans = self.spans(conversation)
        except Exception:  # A template is a program, and may raise anything.
            return Problem.TEMPLATE_ERROR.bit
        # Where a template rewrites earlier answers, their spans are only roughly right.
        return (
            omissions(conversation, "".join(text for text, _ in spans), []) & ~Problem.REASONING_DOUBLED.bit
        )

    def count_all(self, samples: Sequence[Countable]) -> list[TextCounts]:
        return [self._count(*sample) for sample in samples]

    def _visual_ids(self, prompt: str, ids: list[int]) -> list[int]:
        """The tokens that the processor multiplied. They need not be those that the template wrote."""
        gained = Counter(ids) - Counter(self._tokenizer.encode(prompt, add_special_tokens=False))
        most = [token for token, times in gained.most_common(1) if times > 1]
        return [token for token in self._placeholders if gained[token] or not most] + most

    def _lost_media(
        self, conversation: Conversation, prompt: str, output: Any, videos: Sequence[VideoFacts]
    ) -> int:
        """Whether each image and video leaves a trace in the prompt, and its pixels in the output."""
        turns = [turn | {"content": parts_of(turn["content"])} for turn in conversation.messages]
        has_pixels, problems = {"image": False, "video": False}, 0
        for name in (name for name in output if "pixel" in name or "patches" in name):
            has_pixels["video" if "video" in name else "image"] = True
        # Some processors hand on frames as images, and then say which they took.
        has_pixels["video"] |= has_pixels["image"] and "video_metadata" in output
        for kind, problem in (("image", Problem.UNUSED_MEDIA), ("video", Problem.VIDEO_IGNORED)):
            for at, turn in enumerate(turns):
                if (others := [part for part in turn["content"] if part.get("type") != kind]) == turn[
                    "content"
                ]:
                    continue
                without = [*turns[:at], turn | {"content": others}, *turns[at + 1 :]]
                try:
                    is_shown = self._render(without, tools=conversation.tools) != prompt
                except Exception:  # The template misses the part, so it did look at it.
                    is_shown = True
                problems |= 0 if is_shown and has_pixels[kind] else problem.bit
        for video, taken in zip(videos, output.get("video_metadata") or [], strict=False):
            if taken.frames_indices is not None and len(set(map(int, taken.frames_indices))) < video.frames:
                problems |= Problem.FRAMES_RESAMPLED.bit
        return problems

    def _count(
        self, conversation: Conversation, images: Sequence[ImageFacts], videos: Sequence[VideoFacts]
    ) -> TextCounts:
        image_tags, video_tags, problems = survey_turns(conversation.messages)
        counts = TextCounts(image_tags=image_tags, video_tags=video_tags, text_problems=problems)
        if image_tags > len(images) or video_tags > len(videos):
            return counts
        media: dict[str, Any] = {}
        if image_tags:
            media["images"] = [[Image.new("RGB", image[:2]) for image in images[:image_tags]]]
        if video_tags:
            media["videos"] = [[Image.new("RGB", video[:2])] * video.frames for video in videos[:video_tags]]
            media["return_metadata"] = True
        try:
            spans = self.spans(conversation)
            prompt = "".join(text for text, _ in spans)
            has_start = self._tokenizer.bos_token and prompt.startswith(self._tokenizer.bos_token)
            output = self._processor(text=[prompt], add_special_tokens=not has_start, **media)
            problems |= self._lost_media(conversation, prompt, output, videos)
        except Exception:  # Whatever the processor raises here, it raises in training.
            return counts._replace(text_problems=problems | Problem.TEMPLATE_ERROR.bit)

        ids = np.asarray(output["input_ids"][0]).tolist()
        answers = [text for text, supervised in spans if supervised]
        problems |= 0 if answers else Problem.NO_ANSWER.bit
        problems |= self.template_problems(conversation)
        problems |= Problem.CONTROL_TOKEN.bit if self.control_tokens_in(conversation.all_text()) else 0
        for turn in conversation.messages:
            text = "".join(str(part.get("text", "")) for part in parts_of(turn["content"]))
            if turn["role"] == "assistant" and not text.strip() and not turn.get("tool_calls"):
                problems |= Problem.EMPTY_ANSWER.bit
        visual = np.flatnonzero(np.isin(ids, self._visual_ids(prompt, ids)))
        # The first answer follows the media of the turns before it, and as much text as they have.
        opening = spans[0][0]
        rest = self._tokenizer.encode(prompt[len(opening) :], add_special_tokens=False)
        media_follow = np.isin(rest, self._placeholders).any()
        return counts._replace(
            text_length=len(ids),
            supervised=sum(map(self.count_text, answers)),
            first_answer=self.count_text(opening) if media_follow else len(ids) - len(rest),
            media_end=int(visual[-1]) + 1 if len(visual) else 0,
            processor_visual=len(visual) - image_tags - video_tags,
            text_problems=problems,
        )
