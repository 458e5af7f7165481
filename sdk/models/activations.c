/* Activations by name. */
#include <string.h>
#include <trainhost/blocks.h>

enum { LINEAR = 1 << 16, QUICK_GELU, RELU6, LEAKY_RELU, MISH, SIGMOID, SQUARED_GELU, SQUARED_RELU };

uint32_t th_activation_named(const char *name, bool *gated)
{
    static const struct {
        const char *name;
        uint32_t kind;
        bool gated;
    } known[] = {{"gelu", TH_GELU},
                 {"gelu_new", TH_GELU_TANH},
                 {"gelu_fast", TH_GELU_TANH},
                 {"quick_gelu", QUICK_GELU},
                 {"relu", TH_RELU},
                 {"relu6", RELU6},
                 {"leaky_relu", LEAKY_RELU},
                 {"silu", TH_SILU},
                 {"swish", TH_SILU},
                 {"mish", MISH},
                 {"tanh", TH_TANH},
                 {"sigmoid", SIGMOID},
                 {"linear", LINEAR},
                 {"squared_gelu", SQUARED_GELU},
                 {"squared_relu", SQUARED_RELU},
                 {"swiglu", TH_SILU, true},
                 {"geglu", TH_GELU, true},
                 {"geglu_tanh", TH_GELU_TANH, true},
                 {"reglu", TH_RELU, true},
                 {"liglu", LINEAR, true}};
    int i = TH_COUNT(known) - 1;
    while (i > 0 && strcmp(known[i].name, name) != 0)
        i--;
    if (gated)
        *gated = known[i].gated;
    return known[i].kind;
}

static th_value at_most(th_graph *g, th_value x, double limit)
{
    th_value top = th_scalar(g, limit);
    return th_select(g, th_less(g, top, x), top, x);
}

/* x tanh(log(1 + e^x)). The tanh is 1 in fp32 long before e^x overflows. */
static th_value mish(th_graph *g, th_value x)
{
    th_value soft = th_log(g, th_shift(g, th_exp(g, at_most(g, x, 20)), 1));
    return th_mul(g, x, th_activation(g, soft, TH_TANH));
}

th_value th_activate(th_graph *g, th_value x, uint32_t kind)
{
    switch (kind) {
    case LINEAR:
        return x;
    case QUICK_GELU:
        return th_scale(g, th_activation(g, th_scale(g, x, 1.702), TH_SILU), 1 / 1.702);
    case RELU6:
        return at_most(g, th_activation(g, x, TH_RELU), 6);
    case LEAKY_RELU:
        return th_select(g, th_less(g, th_scalar(g, 0), x), x, th_scale(g, x, 0.01));
    case MISH:
        return mish(g, x);
    case SIGMOID:
        return th_shift(g, th_scale(g, th_activation(g, th_scale(g, x, 0.5), TH_TANH), 0.5), 0.5);
    case SQUARED_GELU:
    case SQUARED_RELU:
        x = th_activation(g, x, kind == SQUARED_GELU ? TH_GELU : TH_RELU);
        return th_mul(g, x, x);
    default:
        return th_activation(g, x, kind);
    }
}
