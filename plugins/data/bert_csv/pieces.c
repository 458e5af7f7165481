/* A tokenizer's vocabulary as a map from word pieces. */
#include "pieces.h"

#include "cells.h"

static const char *spelled(const struct pieces *p, th_arena *arena, const char *piece)
{
    const char *lower = p->lowers ? lowercased(arena, piece) : NULL;
    return lower ? lower : piece;
}

int32_t pieces_id(const struct pieces *p, th_arena *arena, const char *piece, int32_t otherwise)
{
    const json_t *id = json_object_get(p->ids, spelled(p, arena, piece));
    return id ? (int32_t)json_integer_value(id) : otherwise;
}

/* Of two pieces that lowercase alike, the later wins. */
th_status pieces_read(const th_data_request *request, struct pieces *p, th_error *error)
{
    json_t *definition = json_loads(request->tokenizer->info.definition, JSON_ALLOW_NUL, NULL), *id;
    th_arena scratch = {0};
    const char *piece;
    p->lowers = th_config_bool(request->params, "do_lower");
    bool sound = definition && (p->ids = json_object());
    json_object_foreach (json_object_get(json_object_get(definition, "model"), "vocab"), piece, id)
        sound = sound && json_object_set(p->ids, spelled(p, &scratch, piece), id) == 0 &&
                !scratch.failed;
    th_arena_free(&scratch);
    json_decref(definition);
    return sound ? TH_OK : th_out_of_memory(error);
}
