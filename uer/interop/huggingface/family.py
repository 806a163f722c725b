"""What a family of Hugging Face models states about itself, and its config in both directions."""

from collections.abc import Mapping
from typing import Any, ClassVar

from uer.errors import UerError
from uer.nn.decoders import DecoderOptions, decoder_style
from uer.nn.options import HEAD_FORMS, ROPE_TURNS, TransformerOptions
from uer.settings import Settings, values_of

Config = dict[str, Any]
Names = Mapping[str, str]
"""From our modules to theirs. `{}` is a layer's number, and `+` joins modules that they fuse."""

LAYER = "stack.layers.{}."
FUSED_ATTENTION = "attention.query+attention.key+attention.value"
ACTIVATIONS = {name: name for name in ("gelu", "relu", "silu")}
ACTIVATIONS |= {"gelu_fast": "gelu_new", "relu_squared": "relu2"}
OUR_ACTIVATIONS = {theirs: ours for ours, theirs in ACTIVATIONS.items()}
SYNONYMS = {
    "gelu_fast": "gelu_new",
    "gelu_pytorch_tanh": "gelu_new",
    "gelu_python": "gelu",
    "swish": "silu",
}


def layers(prefix: str, names: Names) -> dict[str, str]:
    """The names of one layer's modules, for every layer."""
    return {
        "+".join(LAYER + part for part in ours.split("+")): prefix + theirs
        for ours, theirs in names.items()
    }


def layer_types(count: int, period: int) -> list[str]:
    is_global = (period and index % period == 0 for index in range(count))
    return ["full_attention" if each else "sliding_attention" for each in is_global]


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
    foreign_switches: ClassVar[Config] = {}
    """The same for keys of other versions and tools, which we check and do not write."""
    encoder: ClassVar[Names]
    decoder: ClassVar[Names] = {}
    decoder_keys: ClassVar[dict[str, tuple[str, Any]]] = {}
    needs_decoder: ClassVar[bool] = False
    """Whether it has no class for the encoder alone."""
    heads: ClassVar[dict[str, Names]]
    """By the ending of the class that has the head."""
    head_needs: ClassVar[dict[str, dict[str, Any]]] = {}
    """The settings that a head cannot vary, although the encoder can."""
    poolings: ClassVar[dict[str, Config]] = {"auto": {}, "first": {}}
    """Those that its classifier can have, each with the keys that say so."""
    endings: ClassVar[Names] = {}
    """Its own spellings of the endings of classes."""
    unprefixed: ClassVar[tuple[str, ...]] = ("Model",)
    """The classes whose tensors lack the prefix."""
    aliases: ClassVar[Names] = {}
    """Second names under which it stores a tensor."""
    copies_of_words: ClassVar[tuple[str, ...]] = ()
    """Further names under which its files may hold the word embeddings."""
    output_bias: ClassVar[str | None] = None
    """The name of the output layer's bias, if that is stored apart from it, as a row."""
    always_projects: ClassVar[bool] = False
    """Whether embeddings are projected even if they have the hidden width."""
    pair_separators: ClassVar[int] = 1
    """How many stand between two texts, where its tokenizer's files do not say."""
    transposes: ClassVar[bool] = False
    """Whether its layers hold matrices as [inputs, outputs]."""

    def completed(self, config: Config) -> Config:
        """A config with its defaults filled in, and one spelling for each thing."""
        config = dict((self.keys | self.decoder_keys).values()) | self.switches | config
        key = self.keys["hidden_act"][0]
        return config | {key: SYNONYMS.get(config[key], config[key])}

    def read(self, config: Config) -> dict[str, Any]:
        settings = {ours: config[key] for ours, (key, _) in self.keys.items()}
        activation = OUR_ACTIVATIONS.get(settings["hidden_act"], "gelu")
        return settings | self.fixed | {"hidden_act": activation}

    def write(self, options: TransformerOptions) -> Config:
        settings = _effective(options) | {"hidden_act": ACTIVATIONS.get(options.hidden_act)}
        return {key: settings[ours] for ours, (key, _) in self.keys.items()} | self.switches

    def read_decoder(self, config: Config) -> dict[str, Any]:
        return {ours: config[key] for ours, (key, _) in self.decoder_keys.items()}

    def write_decoder(self, options: TransformerOptions, decoder: DecoderOptions) -> Config:
        sizes = values_of(decoder_style(options, decoder))
        return {key: sizes[n.removeprefix("decoder_")] for n, (key, _) in self.decoder_keys.items()}

    def implied(self, options: TransformerOptions) -> Config:
        """The keys that `write` leaves out, with the only values that they may have."""
        is_causal = self.fixed["mask"] == "causal"
        return {"per_layer_config": None, "is_causal": is_causal} | self.foreign_switches

    def head_switches(self, options: TransformerOptions) -> Config:
        """The keys that matter only to the masked-token head, as ours needs them."""
        return {}

    def spelled(self, name: str, options: TransformerOptions) -> str:
        """A name from its tables, as a model with these settings has it."""
        return name

    def prefix_in(self, ending: str) -> str:
        return "" if ending in self.unprefixed else self.prefix

    def unused_positions(self, config: Config) -> int:
        """How many rows come before the first position's."""
        return 0

    def options_of(self, config: Config, source: str) -> TransformerOptions:
        if config.get("quantization_config"):
            raise UerError(
                f"{source} has a quantization_config, but UER reads only plain weights. "
                "Use the model that it was quantized from."
            )
        try:
            config = self.completed(config)
            options = Settings(self.read(config)).take(TransformerOptions)
            decoder_style(options, Settings(self.read_decoder(config)).take(DecoderOptions))
        except (AttributeError, TypeError, UerError, ValueError) as error:
            raise UerError(f"The config of {source} is not valid: {error}") from None
        possible = self.config_of(options, config.get("pad_token_id"))
        self.require(config, self.implied(options) | possible, source)
        return options

    def config_of(self, options: TransformerOptions, pad: int | None) -> Config:
        return {"model_type": self.name, "pad_token_id": pad} | self.write(options)

    def require(self, config: Config, possible: Config, source: str) -> None:
        for key, value in possible.items():
            # Dropout is no part of what the weights mean.
            if config.get(key) not in (None, value) and "drop" not in key:
                raise UerError(
                    f"{source} has {key} {config[key]!r}, which UER's transformer cannot express."
                )

    def obstacles(self, options: TransformerOptions) -> dict[str, tuple[Any, Any]]:
        """The settings that it cannot express, each with its value and one that it can."""
        try:
            nearest = TransformerOptions(**self.read(self.completed(self.config_of(options, 0))))
        except UerError:  # Its heads must divide the width, or have an even size.
            return {
                "heads_num": (options.heads, 1),
                "attention_head_size": (options.head_size, None),
            }
        possible = _effective(nearest)
        return {
            name: (value, possible[name])
            for name, value in _effective(options).items()
            if value != possible[name] and "dropout" not in name and name not in HEAD_FORMS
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
    values |= {"key_value_heads_num": options.key_value_heads}
    values |= {"attention_head_size": options.head_size}
    has_biases = not options.remove_transformer_bias
    if options.attention_bias == ("all" if has_biases else "none"):
        values["attention_bias"] = None
    if options.feed_forward_bias == has_biases:
        values["feed_forward_bias"] = None
    idle = [] if options.relative_limit else ["relative_distance"]
    if options.position_embedding != "relative_buckets":
        idle += ["relative_attention_buckets_num"]
    if options.rope_scaling != "yarn":
        idle += ["rope_attention_factor"]
    if options.rope_scaling in ROPE_TURNS:
        values["rope_slow_turns"], values["rope_fast_turns"] = options.rope_turns
    else:
        idle += ["rope_original_length", "rope_slow_turns", "rope_fast_turns"]
    return values | {name: getattr(TransformerOptions, name) for name in idle}
