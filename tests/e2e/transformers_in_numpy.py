"""The Model Zoo's GPT and BERT in float64 NumPy, written from its formulas."""

import math

import numpy as np

ORIGINAL = "original_max_position_embeddings"
erf = np.vectorize(math.erf, otypes=[float])
ACTIVATIONS = {
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "gelu_new": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "quick_gelu": lambda x: x / (1 + np.exp(-1.702 * x)),
    "squared_gelu": lambda x: ACTIVATIONS["gelu"](x) ** 2,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.maximum(x, x / 100),
    "squared_relu": lambda x: np.maximum(x, 0) ** 2,
    "swish": lambda x: x / (1 + np.exp(-x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "linear": lambda x: x,
}
GATES = {"swiglu": "swish", "geglu": "gelu", "reglu": "relu", "liglu": "linear"}
GATES |= {"geglu_tanh": "gelu_new"}


def capped(x, cap):
    return x if cap is None else cap * np.tanh(x / cap)


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def cross_entropy(logits, labels, smoothing=0):
    logs = log_softmax(logits)
    picked = np.take_along_axis(logs, labels[..., None], -1)[..., 0]
    return -(1 - smoothing) * picked - smoothing * logs.mean(-1)


def alibi_slopes(heads):
    even = 2 ** int(math.log2(heads))
    slopes = [(2 ** (-8 / even)) ** (i + 1) for i in range(even)]
    return slopes if even == heads else slopes + alibi_slopes(2 * even)[::2][: heads - even]


class Transformer:
    """`keys` is a `model` section, and `weights` a checkpoint's tensors."""

    def __init__(self, keys, weights):
        self.get = keys.get
        self.weights = {
            name.removeprefix("model/"): value.astype(float)
            for name, value in weights.items()
            if name.startswith("model/")
        }
        self.kind = keys.get("position_embedding_type", "learned")
        self.mup = "mup_base_hidden_size" in keys
        self.width = keys["hidden_size"] / keys.get("mup_base_hidden_size", keys["hidden_size"])
        self.filter = keys["filter_size"] / keys.get("mup_base_filter_size", keys["filter_size"])
        self.logit_scale = keys.get("output_logits_scale", 1)
        if self.mup:
            power = 1 if keys.get("scale_output_logits_by_d", True) else 0.5
            self.logit_scale = keys.get("output_logits_alpha", 1) / self.width**power
        self.sizes = {}  # the root mean square of each linear layer's last output

    def rate(self, name):
        """A weight's multiple of the learning rate."""
        if name.endswith("/down/weight"):
            return 1 / self.filter
        inner = name.startswith(("block", "pooler")) and self.weights[name].ndim == 2
        return 1 / self.width if inner else 1

    def linear(self, name, x):
        y = x @ self.weights[f"{name}/weight"].T + self.weights.get(f"{name}/bias", 0)
        self.sizes[name] = np.sqrt((y**2).mean())
        return y

    def norm(self, name, x):
        if self.get("norm_type") != "rmsnorm":
            x = x - x.mean(-1, keepdims=True)
        x = x / np.sqrt((x**2).mean(-1, keepdims=True) + self.get("layer_norm_epsilon", 1e-5))
        gain = self.weights[f"{name}/weight"] + self.get("zero_centered_gamma", 0)
        return x * gain + self.weights.get(f"{name}/bias", 0)

    def embed(self, ids, places):
        x = self.weights["embedding/tokens"][ids]
        if self.kind == "fixed":
            waves = x.shape[-1] // 2
            angles = places[..., None] * np.exp(-np.arange(waves) * np.log(1e4) / (waves - 1))
            return x + np.stack([np.sin(angles), np.cos(angles)], -1).reshape(x.shape)
        return x + self.weights["embedding/positions"][places] if self.kind == "learned" else x

    def of_layer(self, name, key, usual):
        """The item of a list that repeats over the layers."""
        items = self.get(key, [usual])
        return items[int(name.split("/")[1]) % len(items)]

    def slides(self, name):
        return self.of_layer(name, "layer_types", "sliding_attention") == "sliding_attention"

    def waves(self, size, name):
        """The rotary frequencies, and their amplitude."""
        if self.get("rope_local_base_freq") and self.slides(name):
            return self.get("rope_local_base_freq") ** -(np.arange(0, size, 2) / size), 1
        theta, factor = self.get("rope_theta", 1e4), self.get("pos_scaling_factor", 1)
        extra = self.get("pos_scaling_extra_args", {}).get
        plain, original = theta ** -(np.arange(0, size, 2) / size), extra(ORIGINAL)
        if self.get("pos_scaling_type") == "llama3":
            low, high = extra("low_freq_factor", 1), extra("high_freq_factor", 4)
            kept = np.clip((original * plain / (2 * np.pi) - low) / (high - low), 0, 1)
            return kept * plain + (1 - kept) * plain / factor, 1
        if self.get("pos_scaling_type") == "yarn":
            turns = np.array([extra("beta_fast", 32), extra("beta_slow", 1)])
            fast, slow = size * np.log(original / (turns * 2 * np.pi)) / (2 * np.log(theta))
            ends = [max(np.floor(fast), 0), min(np.ceil(slow), size - 1)]
            kept = np.interp(np.arange(size // 2), ends, [extra("extrapolation_factor", 1), 0])
            height = extra("mscale_a", 0.1) * np.log(factor) + extra("mscale_b", 1)
            return kept * plain + (1 - kept) * plain / factor, height
        if self.get("pos_scaling_type") == "longrope":
            is_long = self.lengths[:, None, None, None] > original
            factors = np.where(is_long, extra("long_factor"), extra("short_factor"))
            return plain / factors, (1 + np.log(factor) / np.log(original)) ** 0.5
        return plain / factor, 1

    def heads(self, name, x, size):
        """The projection of this name, as [rows, heads, length, size]."""
        x, norm = self.linear(name, x), f"{name}_norm"
        across = self.get("attention_qk_norm_across_heads")
        y = x if across else x.reshape(*x.shape[:2], -1, size)
        y = self.norm(norm, y) if f"{norm}/weight" in self.weights else y
        return y.reshape(*x.shape[:2], -1, size).swapaxes(1, 2)

    def rotate(self, name, x, places):
        size = self.get("rotary_dim", x.shape[-1])
        frequencies, height = self.waves(size, name)
        turn = height * np.exp(1j * places[:, None, :, None] * frequencies)
        pairs = np.ascontiguousarray(x[..., :size]).view(complex) * turn
        return np.concatenate([pairs.view(float), x[..., size:]], -1)

    def attention(self, name, x, places, seen):
        heads, (_, length, hidden) = self.get("num_heads"), x.shape
        size = hidden // heads
        query, key, value = (
            self.heads(f"{name}/{part}", x, size) for part in ("query", "key", "value")
        )
        key, value = (part.repeat(heads // part.shape[1], 1) for part in (key, value))
        if self.kind == "rotary" and self.of_layer(name, "no_rope_layers", 1):
            query, key = self.rotate(name, query, places), self.rotate(name, key, places)
        scores = query @ key.swapaxes(2, 3) * self.get("attention_logits_alpha", 1)
        if self.get("attention_type") != "dot_product":
            scores /= size if self.get("scale_qk_dot_by_d", self.mup) else size**0.5
        scores = capped(scores, self.get("attention_logit_softcapping"))
        if self.get("relative_attention"):
            scores = self.with_relative(name, scores, query, key)
        if self.kind == "alibi":
            slopes = np.array(alibi_slopes(heads)) / self.get("pos_scaling_factor", 1)
            scores -= slopes[:, None, None] * abs(np.subtract.outer(*[np.arange(length)] * 2))
        mixed = np.exp(log_softmax(np.where(seen[:, None], scores, -np.inf))) @ value
        return self.linear(f"{name}/output", mixed.swapaxes(1, 2).reshape(x.shape))

    def feed_forward(self, name, x, activation):
        up = self.linear(f"{name}/up", x)
        if activation in GATES:
            up = up * ACTIVATIONS[GATES[activation]](self.linear(f"{name}/gate", x))
        else:
            up = ACTIVATIONS[activation](up)
        return self.linear(f"{name}/down", up)

    def logits(self, x, head, bias):
        table = self.weights.get(head, self.weights["embedding/tokens"])
        logits = (x @ table.T + self.weights.get(bias, 0)) * self.logit_scale
        logits = capped(logits / self.get("logits_scaling", 1), self.get("final_logit_softcapping"))
        self.sizes["logits"] = np.sqrt((logits**2).mean())
        return logits


class Gpt(Transformer):
    def before(self, name, x):
        return x if self.get("norm_after") else self.norm(f"{name}_norm", x)

    def after(self, name, y):
        if self.get("norm_after") or self.get("norm_first_sandwich"):
            y = self.norm(f"{name}_post_norm", y)
        return y * self.get("residual_multiplier", 1)

    def __call__(self, ids, places=None, lengths=None):
        self.lengths = np.array([ids.shape[1]]) if lengths is None else lengths
        index = np.arange(ids.shape[1])
        places = np.broadcast_to(index, ids.shape) if places is None else places
        back = np.subtract.outer(index, index)
        window = self.get("attention_sliding_window_length", np.inf)
        seen = (back >= 0) & (back <= places[..., None])
        x = self.embed(ids, places)
        x = self.norm("embedding/norm", x) if self.get("embedding_layer_norm") else x
        x = x * self.get("embeddings_scale", 1)
        for block in (f"block/{layer}" for layer in range(self.get("num_hidden_layers"))):
            attention, ffn, first = f"{block}/attention", f"{block}/ffn", x
            near = seen & (back < window) if self.slides(block) else seen
            normed = self.before(attention, x)
            x = x + self.after(attention, self.attention(attention, normed, places, near))
            if self.get("use_untied_layer_norm", True):
                normed = self.before(ffn, first if self.get("use_parallel_residual") else x)
            x = x + self.after(
                ffn, self.feed_forward(ffn, normed, self.get("nonlinearity", "gelu"))
            )
        return self.logits(self.norm("final_norm", x), "head/weight", "head/bias")

    def loss(self, batch):
        mask = batch["attention_mask"]
        lengths = mask.shape[1] - (mask[:, ::-1] > 0).argmax(1)
        logits = self(batch["input_ids"], batch.get("position_ids"), lengths)
        total = (cross_entropy(logits, batch["labels"]) * mask).sum()
        if self.get("loss_scaling") == "batch_size":
            return total / len(mask) * self.get("loss_weight", 1)
        return total / mask.sum()


class Bert(Transformer):
    def __call__(self, batch):
        ids, padding = batch["input_ids"], self.get("pad_token_id", 0)
        places = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
        if self.get("mask_padding_in_positional_embed"):
            places = np.where(ids != padding, places + 1, 0) + padding
        x = self.embed(ids, places)
        if "embedding/segments" in self.weights:
            x = x + self.weights["embedding/segments"][batch["token_type_ids"]]
        x = self.norm("embedding/norm", x * self.get("embeddings_scale", 1))
        seen = batch["attention_mask"][:, None] > 0
        for block in (f"block/{layer}" for layer in range(self.get("num_hidden_layers"))):
            x = x + self.attention(f"{block}/attention", x, places, seen)
            x = self.norm(f"{block}/attention_norm", x)
            x = x + self.feed_forward(f"{block}/ffn", x, self.activation("encoder"))
            x = self.norm(f"{block}/ffn_norm", x)
        return x

    def with_relative(self, name, scores, query, key):
        table, farthest = self.weights["relative/table"], self.get("relative_max_distance", 128)
        _, heads, length, size = query.shape
        back = np.subtract.outer(np.arange(length), np.arange(length))
        side, exact, far = len(table) // 2, len(table) // 4, abs(back)
        logs = np.log(np.maximum(far, 1) / exact)
        if self.get("relative_attention") == "bias":
            shared = exact + np.floor(logs / np.log(farthest / exact) * (side - exact) + 1e-9)
            rows = np.where(far < exact, far, np.minimum(shared, side - 1)) + side * (back < 0)
            return scores + table[rows.astype(int)].transpose(2, 0, 1)
        if self.get("relative_buckets"):
            shared = exact + np.ceil(logs / np.log((farthest - 1) / exact) * (exact - 1) - 1e-9)
            far = np.where(far <= exact, far, shared)
        rows = np.clip(side + np.sign(back) * far, 0, 2 * side - 1).astype(int)
        keys, queries = (
            self.linear(f"{name}/{part}", self.norm("relative/norm", table))[rows]
            for part in ("key", "query")
        )
        shape = (length, length, heads, size)
        more = np.einsum("bhid,ijhd->bhij", query, keys.reshape(shape))
        more += np.einsum("bhjd,ijhd->bhij", key, queries.reshape(shape))
        return (scores + more / size**0.5) / 3**0.5

    def activation(self, part):
        return self.get(f"{part}_nonlinearity", self.get("encoder_nonlinearity", "gelu"))

    def pool(self, x):
        return ACTIVATIONS[self.activation("pooler")](self.linear("pooler", x[:, 0]))

    def loss(self, batch):
        x = self(batch)
        if "classifier/weight" in self.weights:
            return cross_entropy(self.linear("classifier", self.pool(x)), batch["labels"]).mean()
        words = ACTIVATIONS[self.activation("mlm")](self.linear("mlm/transform", x))
        logits = self.logits(self.norm("mlm/norm", words), "mlm/head/weight", "mlm/head/bias")
        losses = cross_entropy(logits, batch["labels"], self.get("label_smoothing", 0))
        masked = batch["masked_lm_mask"]
        count = masked.sum() if self.get("dynamic_mlm_scale") else len(x)
        loss = (losses * masked).sum() / count * self.get("mlm_loss_weight", 1)
        if self.get("disable_nsp"):
            return loss
        logits = self.linear("nsp", self.pool(x)) * self.logit_scale
        return loss + cross_entropy(logits, batch["next_sentence_label"]).mean()
