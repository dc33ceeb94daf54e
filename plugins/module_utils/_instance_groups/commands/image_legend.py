"""The names and dates of the images that a preview mentions."""

import re
from collections.abc import Iterable

from ..._aws.catalog import Image
from ..._aws.client import AwsError
from ..._common.errors import UnavailableError
from ..._rollout.planning.cluster_cache import ClusterCache

MISSING_IMAGE = "(deregistered or not shared)"
_IMAGE_ID_PATTERN = re.compile(r"\bami-[0-9a-f]{8,17}\b")


def format_image_legend(cache: ClusterCache, preview: str, other_ids: Iterable[str]) -> str:
    image_ids = dict.fromkeys([*_IMAGE_ID_PATTERN.findall(preview), *other_ids])
    try:
        images = cache.catalog.find_images(image_ids)
    except (AwsError, UnavailableError) as error:
        cache.session.progress.warn(f"The preview has no image names. {error}")
        return ""
    lines = [f"  {image_id}  {_describe_image(images.get(image_id))}\n" for image_id in image_ids]
    return "".join(["Images:\n", *lines]) if lines else ""


def _describe_image(image: Image | None) -> str:
    if not image:
        return MISSING_IMAGE
    return f"{image.created_at:%Y-%m-%d}  {image.name}" if image.created_at else image.name
