"""Adds a timeout to the `credential_process` of an AWS profile, for which botocore has none."""

import threading
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

lazy from botocore.credentials import ProcessProvider, create_credential_resolver

from .._common.errors import UnavailableError
from .._common.processes import ProcessError, run_credential_helper


def limit_credential_process(session: Any, region: str, check_cancelled: Callable[[], None]) -> None:
    """Applies to the profile of the botocore `session`, and to any `source_profile` of a role that it assumes."""
    has_run = threading.Event()  # A refresh is not cancellable, because a cancelled run needs credentials to clean up.

    def run_process(profile: str, command: list[str], **_: Any) -> SimpleNamespace:
        try:
            result = run_credential_helper(command, (lambda: None) if has_run.is_set() else check_cancelled)
        except ProcessError as error:
            # The arguments are omitted, because they may contain a secret.
            raise UnavailableError(
                f"The credential_process {command[0]} of AWS profile {profile} {error}. Check it with: "
                f"aws sts get-caller-identity --profile {profile}"
            ) from None
        has_run.set()
        return SimpleNamespace(returncode=result.returncode, communicate=lambda: (result.stdout, result.stderr))

    def create_provider(profile: str) -> Any:
        return ProcessProvider(profile, lambda: session.full_config, popen=partial(run_process, profile))

    resolver = create_credential_resolver(session, region_name=region)
    index = resolver.providers.index(resolver.get_provider(ProcessProvider.METHOD))
    resolver.providers[index] = create_provider(session.get_config_variable("profile") or "default")
    # botocore has no public hook for the providers of a source_profile.
    resolver.get_provider("assume-role")._profile_provider_builder._create_process_provider = create_provider
    session.register_component("credential_provider", resolver)
