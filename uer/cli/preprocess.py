from typing import Any

from uer.inspection import summary, table
from uer.preprocessing import preprocess, preprocess_sections

sections = preprocess_sections


def run(**typed: Any) -> None:
    print(table(summary(preprocess(**typed))))
