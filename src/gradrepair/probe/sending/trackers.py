"""Turns off experiment trackers and the Hugging Face Hub's uploads, also where the program sets a mode or an address.

A trial run is no experiment. The launcher sets their environment variables too, for programs other than Python.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from ..imports import when_imported

_HUB_WRITES = (
    *("create_", "upload_", "preupload_", "delete_", "update_", "move_", "copy_", "duplicate_", "merge_", "batch_"),
    *("super_squash_", "permanently_", "add_", "comment_", "restart_", "pause_", "run_job", "run_uv_job"),
)
_COMMIT = "0" * 40


@functools.cache
def install() -> None:
    """A warm server calls this before its imports, so that no package keeps a function from before the change."""
    switches = {"wandb": _wandb, "mlflow": _mlflow, "comet_ml": _comet, "clearml": _clearml}
    for name, turn_off in {**switches, "neptune": _neptune, "swanlab": _swanlab}.items():
        when_imported(name, functools.partial(_if_released, turn_off))
    when_imported("huggingface_hub.hf_api", _hub)
    when_imported("huggingface_hub.repocard", lambda cards: _skip(cards.RepoCard, "validate"))  # which posts the card


def _if_released(turn_off: Callable[[Any], None], module: Any) -> None:
    """A project's own module may have a tracker's name, and so may the folder of its logs."""
    if hasattr(module, "__version__"):
        turn_off(module)


def _wandb(wandb: Any) -> None:
    """A sweep's agent would use up the sweep's trials, so its function runs once, on each parameter's first value."""
    swept: dict[str, Any] = {}

    def sweep(sweep: Any, *args: Any, **kwargs: Any) -> str:
        for name, choices in (sweep() if callable(sweep) else sweep).get("parameters", {}).items():
            swept[name] = choices.get("values", [choices.get("value", choices.get("min"))])[0]
        return "trial"

    def agent(sweep_id: str, function: Callable[[], object] = lambda: None, *args: Any, **kwargs: Any) -> None:
        function()

    _override(wandb, "init", mode="disabled", config=lambda given: {**(given or {}), **swept} if swept else given)
    _skip(wandb, "login", result=True)
    wandb.sweep, wandb.agent = sweep, agent


def _mlflow(mlflow: Any) -> None:
    from importlib import import_module

    def local(uri: Any) -> Any:
        scheme, separator, _ = str(uri).partition(":")
        is_remote = scheme.startswith("databricks") or (separator and scheme not in ("file", "sqlite"))
        return "mlruns" if is_remote else uri

    _override(mlflow, "set_tracking_uri", uri=local)
    _override(mlflow, "set_registry_uri", uri=local)
    # Every client gets its store here, whether the address came as an argument or from the environment.
    tracking = import_module("mlflow.tracking._tracking_service.registry").TrackingStoreRegistry
    _override(tracking, "get_store", store_uri=lambda uri: local(uri or mlflow.get_tracking_uri()))
    models = import_module("mlflow.tracking._model_registry.registry").ModelRegistryStoreRegistry
    _override(models, "get_store", store_uri=lambda uri: local(uri or mlflow.get_registry_uri()))
    _override(mlflow.MlflowClient, "create_experiment", artifact_location=None)


def _comet(comet: Any) -> None:
    _override(comet.Experiment, "__init__", disabled=True)
    _override(comet, "start", online=False)
    _skip(comet, "login")


def _clearml(clearml: Any) -> None:
    clearml.Task.set_offline(True)
    _skip(clearml.Task, "set_offline")
    _override(clearml.Task, "init", output_uri=False)


def _neptune(neptune: Any) -> None:
    for kind in ("Run", "Model", "ModelVersion", "Project"):
        _override(getattr(neptune, kind, None), "__init__", mode="debug")


def _swanlab(swanlab: Any) -> None:
    _override(swanlab, "init", mode="disabled")
    _skip(swanlab, "login", result=True)


def _hub(hf_api: Any) -> None:
    """Each method that writes answers as if it had."""

    def pretending(name: str) -> Callable[..., Any]:
        def pretend(api: Any, *args: Any, **kwargs: Any) -> Any:
            repository = str(kwargs.get("repo_id") or (args[0] if args else "repository"))
            url = f"{api.endpoint}/{repository if '/' in repository else f'user/{repository}'}"
            result = None
            if name == "create_repo":
                result = hf_api.RepoUrl(url, endpoint=api.endpoint)
                _expect_no_card(result.repo_id)
            elif name in ("create_commit", "upload_file", "upload_folder"):
                url = f"{hf_api.api.endpoint}/user/trial/commit/{_COMMIT}"
                result = hf_api.CommitInfo(commit_url=url, commit_message="", commit_description="", oid=_COMMIT)
            return api.run_as_future(lambda: result) if kwargs.get("run_as_future") else result

        return pretend

    for name in [name for name in vars(hf_api.HfApi) if name.startswith(_HUB_WRITES)]:
        setattr(hf_api.HfApi, name, pretending(name))
        if isinstance(getattr(hf_api, name, None), MethodType):  # the module's function is a method of one instance
            setattr(hf_api, name, getattr(hf_api.api, name))


def _expect_no_card(repository: str) -> None:
    """`push_to_hub` asks the repository that it has just made for its card, and only a missing card is no error."""
    from importlib import import_module

    def absent(name: Any) -> Any:
        if name == repository:
            raise import_module("huggingface_hub.utils").LocalEntryNotFoundError(f"{name} has no card")
        return name

    _override(import_module("huggingface_hub.repocard").RepoCard, "load", repo_id_or_path=absent)


def _override(owner: Any, name: str, **forced: Any) -> None:
    """Replace arguments of a function, if this release has it: each by a value, or by a function of the given one."""
    import inspect

    found = inspect.getattr_static(owner, name, None) if owner is not None else None
    if found is None:
        return
    function = found.__func__ if isinstance(found, classmethod) else found
    parameters = inspect.signature(function).parameters.values()
    places = [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]

    @functools.wraps(function)
    def overridden(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        for argument, value in forced.items():
            if argument in places[: len(args)]:
                place = places.index(argument)
                given[place] = value(given[place]) if callable(value) else value
            else:
                kwargs[argument] = value(kwargs.get(argument)) if callable(value) else value
        return function(*given, **kwargs)

    setattr(owner, name, classmethod(overridden) if isinstance(found, classmethod) else overridden)


def _skip(owner: Any, name: str, result: object = None) -> None:
    setattr(owner, name, lambda *args, **kwargs: result)
