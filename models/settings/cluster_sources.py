"""A Prometheus server and a Kubernetes cluster as sources."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gpuledger.models.settings.base import Name, Patterns, Source, Url, VariableName


class PrometheusSource(Source):
    type: Literal["prometheus"]
    url: Url
    token_env: VariableName | None = None
    user: Name | None = None
    tenant: Name | None = None
    ca_file: Path | None = None
    selector: Name | None = None
    host_label: Name | None = None
    cluster: Name | None = None
    history_days: Annotated[float, Field(gt=0, le=3660)] = 35

    @model_validator(mode="after")
    def _a_user_has_a_password(self) -> Self:
        if self.user and not self.token_env:
            raise ValueError("user needs token_env, the variable that holds the password")
        return self


class KubernetesSource(Source):
    type: Literal["kubernetes"]
    kubeconfig: Path | None = None
    context: Name | None = None
    cluster: Name | None = None
    namespaces: Patterns = ()
    read_logs: bool = True


SOURCES = (PrometheusSource, KubernetesSource)
