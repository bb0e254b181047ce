"""The base of every record that is written as JSON."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

Interval = tuple[float, float]  # 95%, by bootstrap


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())

    def updated(self, **changes: Any) -> Self:
        """A copy that is checked as a new record is, which `model_copy` is not."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        return type(self)(**dict(self) | changes)
