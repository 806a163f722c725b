"""What a family of Hugging Face models states about itself, and its config in both directions."""

from collections.abc import Mapping
from typing import Any, ClassVar

from uer.errors import UerError
from uer.nn.options import TransformerOptions
from uer.settings import Settings, values_of

Config = dict[str, Any]
Names = Mapping[str, str]
"""From our modules to theirs. `{}` is a layer's number, and `+` joins modules that they fuse."""

ACTIVATIONS = {"gelu": "gelu", "gelu_fast": "gelu_new", "relu": "relu", "silu": "silu"}
OUR_ACTIVATIONS = {theirs: ours for ours, theirs in ACTIVATIONS.items()}
SYNONYMS = {
    "gelu_fast": "gelu_new",
    "gelu_pytorch_tanh": "gelu_new",
    "gelu_python": "gelu",
    "swish": "silu",
}


class Family:
    """Each direction is checked by going back: what does not survive is refused by name."""

    name: ClassVar[str]
    """The config's model_type."""
    title: ClassVar[str]
    """How the names of its classes start."""
    prefix: ClassVar[str]
    """What the encoder's tensor names start with in a model that has a head."""
    target: ClassVar[str]
    """What it is usually pre-trained with."""
    keys: ClassVar[dict[str, tuple[str, Any]]]
    """For each of our settings that it has, its key and that key's default."""
    fixed: ClassVar[dict[str, Any]]
    """The settings that it cannot vary, where they differ from our defaults."""
    switches: ClassVar[Config] = {}
    """Its keys that we cannot vary, with their defaults."""
    encoder: ClassVar[Names]
    heads: ClassVar[dict[str, Names]]
    """By the ending of the class that has the head."""
    head_needs: ClassVar[dict[str, dict[str, Any]]] = {}
    """The settings that a head cannot vary, although the encoder can."""
    aliases: ClassVar[Names] = {}
    """Second names under which it stores a tensor."""
    pair_separators: ClassVar[int] = 1
    """How many stand between two texts, where its tokenizer's files do not say."""
    transposes: ClassVar[bool] = False
    """Whether its layers hold matrices as [inputs, outputs]."""

    def completed(self, config: Config) -> Config:
        """A config with its defaults filled in, and one spelling for each thing."""
        config = dict(self.keys.values()) | self.switches | config
        key = self.keys["hidden_act"][0]
        return config | {key: SYNONYMS.get(config[key], config[key])}

    def read(self, config: Config) -> dict[str, Any]:
        settings = {ours: config[key] for ours, (key, _) in self.keys.items()}
        activation = OUR_ACTIVATIONS.get(settings["hidden_act"], "gelu")
        return settings | self.fixed | {"hidden_act": activation}

    def write(self, options: TransformerOptions) -> Config:
        settings = _effective(options) | {"hidden_act": ACTIVATIONS.get(options.hidden_act)}
        return {key: settings[ours] for ours, (key, _) in self.keys.items()} | self.switches

    def head_switches(self, options: TransformerOptions) -> Config:
        """The keys that matter only to the masked-token head, as ours needs them."""
        return {}

    def unused_positions(self, config: Config) -> int:
        """How many rows come before the first position's."""
        return 0

    def options_of(self, config: Config, source: str) -> TransformerOptions:
        if config.get("quantization_config"):
            raise UerError(
                f"{source} has a quantization_config, but UER reads only plain weights. "
                "Use the model that it was quantized from."
            )
        config = self.completed(config)
        try:
            options = Settings(self.read(config)).take(TransformerOptions)
        except (UerError, TypeError) as error:
            raise UerError(f"The config of {source} is not valid: {error}") from None
        self.require(config, self.config_of(options, config.get("pad_token_id")), source)
        return options

    def config_of(self, options: TransformerOptions, pad: int | None) -> Config:
        config: Config = {"model_type": self.name, "pad_token_id": pad} | self.write(options)
        if unused := self.unused_positions(config):
            config["max_position_embeddings"] += unused
        return config

    def require(self, config: Config, possible: Config, source: str) -> None:
        for key, value in possible.items():
            # Dropout is no part of what the weights mean.
            if config.get(key) not in (None, value) and "drop" not in key:
                raise UerError(
                    f"{source} has {key} {config[key]!r}, which UER's transformer cannot express."
                )

    def obstacles(self, options: TransformerOptions) -> dict[str, tuple[Any, Any]]:
        """The settings that it cannot express, each with its value and one that it can."""
        nearest = TransformerOptions(**self.read(self.completed(self.config_of(options, 0))))
        possible = _effective(nearest)
        return {
            name: (value, possible[name])
            for name, value in _effective(options).items()
            if value != possible[name] and "dropout" not in name
        }


def _effective(options: TransformerOptions) -> dict[str, Any]:
    """The settings, with one value for each that is left open or has no effect."""
    values = values_of(options)
    if options.attention_dropout is None:
        values["attention_dropout"] = options.dropout
    values["local_rope_theta"] = options.local_rope_theta or options.rope_theta
    if not options.local_window or options.global_layer_period == 1:
        values |= {"local_window": None, "global_layer_period": 1, "local_rope_theta": None}
    if options.position_embedding != "rotary":
        values |= {"rope_theta": None, "local_rope_theta": None}
    return values
