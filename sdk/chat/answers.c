/* Where the answers stand in a conversation's text.
 *
 * The evaluator tells what the template's loop wrote for each message: its turn. An answer is its
 * turn, less the prompt at the front and what follows the closing. No content is searched for, so
 * contents may be empty, trimmed or alike, and earlier turns may change as a conversation grows. */
#include "conversation.h"

#define MARK "7310582946" /* stands for a content; no trimming or change of case alters it */

/* What asks for an answer after a message of some role. */
struct prompt {
    value role, text;
    int64_t shared; /* with the turn that it was measured on */
};

struct search {
    struct job *job;
    value messages, marked_messages;
    struct rendering whole, marked; /* `marked` has MARK for the content of each answer */
    struct prompt prompts[8];       /* the latest, so that the work is not quadratic */
    int prompt_count;
};

static value field(struct job *job, value message, const char *name)
{
    return lookup(&job->run, message, word(name));
}

static bool is_answer(struct job *job, value message)
{
    return equal(&job->run, field(job, message, "role"), word("assistant"));
}

static _Noreturn void lost(struct job *job, int message, const char *why)
{
    fail(&job->run, "cannot tell where the answer in message %d stands in the text: %s",
         message + 1, why);
}

static value from(value text, int64_t first)
{
    return part(text, first, text.count);
}

static int64_t shared_bytes(value a, value b)
{
    int64_t bytes = 0;
    while (bytes < a.count && bytes < b.count && a.text[bytes] == b.text[bytes])
        bytes++;
    return bytes;
}

/* Without a loop that writes the messages, a turn is what its message adds to the text. */
static struct turn find_turn(struct job *job, value messages, struct rendering r, int i)
{
    if (r.turns[i].kind == SCATTERED)
        lost(job, i, "the template writes it in several places, or other messages inside it");
    for (int64_t j = 0; r.turns[i].kind != UNSEEN && j < messages.count; j++)
        if (r.turns[(i + j) % messages.count].kind == WRITTEN)
            return r.turns[i];
    int64_t ends[2];
    for (int j = 0; j < 2; j++) {
        value start = i + j ? render_messages(job, messages, i + j, false).text : word("");
        ends[j] = start.count;
        if (!starts_with(r.text, start) || ends[j] < ends[0])
            lost(job, i, "no loop writes it, and the text before it changes");
    }
    return (struct turn){WRITTEN, ends[0], ends[1]};
}

/* The answer's turn in the marked text, having checked that the answer is there. */
static value marked_turn(struct search *s, int i)
{
    struct turn turn = find_turn(s->job, s->marked_messages, s->marked, i);
    value text = part(s->marked.text, turn.first, turn.end), message = s->messages.items[i];
    if (is_true(field(s->job, message, "tool_calls"))
            ? !trim(text, BOTH).count
            : is_true(field(s->job, message, "content")) && find(text, word(MARK)) < 0)
        lost(s->job, i, "the template leaves it out of its turn");
    return text;
}

/* How much of the turn the prompt gives. Where they part, what they share by chance is not counted:
 * the start of the content, of a character, or of a tag such as <think> and <tool_call>. */
static int64_t prompted_bytes(value prompt, value turn, value marked)
{
    if (starts_with(turn, prompt))
        return prompt.count;
    int64_t bytes = th_min(shared_bytes(prompt, turn), shared_bytes(prompt, marked));
    while (bytes > 0 && (prompt.text[bytes] & 0xc0) == 0x80)
        bytes--;
    for (int64_t at = bytes - 1; at >= 0 && !strchr(">] \n", prompt.text[at]); at--)
        if (prompt.text[at] == '<' || prompt.text[at] == '[')
            return at;
    return bytes;
}

/* Renders the earlier messages with a prompt. Gives the part of that which stands where the turn
 * does, and moves `first` back if it stops short of the turn. */
static value measure_prompt(struct search *s, int i, int64_t *first)
{
    value asked = render_messages(s->job, s->messages, i, true).text;
    int64_t shared = shared_bytes(asked, s->whole.text);
    if (shared >= *first || shared == asked.count) {
        *first = th_min(*first, shared);
        return copy_string(&s->job->run, from(asked, *first));
    }
    /* The earlier turns read differently when they are the last, so go by where they end. */
    struct rendering unasked = keep(s->job, render_messages(s->job, s->messages, i, false), i);
    struct turn before = unasked.turns[i - 1];
    asked = render_messages(s->job, s->messages, i, true).text;
    if (before.kind != WRITTEN || s->whole.turns[i - 1].end != *first ||
        shared_bytes(asked, unasked.text) < before.end)
        lost(s->job, i, "the prompt for it does not fit the whole text");
    return copy_string(&s->job->run, from(asked, before.end));
}

/* No messages give no prompt, and the first turn may hold a default system message. */
static int64_t find_opening(struct search *s, value turn, value marked)
{
    value opening = s->job->chat->framing.opening;
    int64_t at = find(marked, opening);
    if (at < 0 || shared_bytes(turn, marked) < at + opening.count)
        lost(s->job, 0, "it does not open as other answers do");
    return at + opening.count;
}

static int64_t find_first(struct search *s, int i, struct turn turn)
{
    value text = part(s->whole.text, turn.first, turn.end), marked = marked_turn(s, i);
    if (i == 0)
        return turn.first + find_opening(s, text, marked);
    value role = field(s->job, s->messages.items[i - 1], "role");
    for (int j = 0; j < th_min(s->prompt_count, TH_COUNT(s->prompts)); j++) {
        const struct prompt *known = &s->prompts[j];
        int64_t shared = prompted_bytes(known->text, text, marked);
        if (shared >= known->shared && equal(&s->job->run, known->role, role))
            return turn.first + shared;
    }
    int64_t first = turn.first;
    value prompt = measure_prompt(s, i, &first);
    int64_t shared = prompted_bytes(prompt, text, marked);
    if (first == turn.first)
        s->prompts[s->prompt_count++ % TH_COUNT(s->prompts)] =
            (struct prompt){role, prompt, shared};
    return first + shared;
}

static int64_t find_end(const struct framing *framing, value text, int64_t first, int64_t end)
{
    value answer = part(text, first, end), closing = framing->closing;
    if (!trim(closing, BOTH).count)
        return end;
    for (int i = 0; i < TH_COUNT(framing->endings); i++) {
        value ending = framing->endings[i];
        int64_t at = find(ending, closing);
        if (at >= 0 && ends_with(answer, ending))
            return end - ending.count + at + closing.count;
    }
    /* The closing may come after the turn, as eos_token does at the very end. */
    value after = trim(from(text, end), LEFT);
    answer = trim(answer, RIGHT);
    if (!ends_with(answer, closing) && starts_with(after, closing))
        return text.count - after.count + closing.count;
    return first + answer.count;
}

static struct search begin_search(struct job *job, value messages, struct rendering whole)
{
    value marked = {LIST};
    for (int64_t i = 0; i < messages.count; i++) {
        value message = messages.items[i];
        if (is_answer(job, message) && is_true(field(job, message, "content")))
            message = with_entry(&job->run, message, word("content"), word(MARK));
        push(&job->run, &marked, message);
    }
    return (struct search){
        job, messages, marked, whole,
        keep(job, render_messages(job, marked, marked.count, false), marked.count)};
}

int find_answers(struct job *job, value messages, struct rendering whole, th_answer *answers)
{
    struct search s = begin_search(job, messages, whole);
    int count = 0;
    for (int i = 0; i < messages.count; i++) {
        if (!is_answer(job, messages.items[i]))
            continue;
        if (job->chat->unframed)
            fail(&job->run, "cannot tell what closes an answer, as a trial conversation failed: %s",
                 job->chat->unframed);
        struct turn turn = find_turn(job, messages, whole, i);
        int64_t first = find_first(&s, i, turn);
        if (count && first < answers[count - 1].end)
            lost(job, i, "it begins before the previous answer ends");
        int64_t end = find_end(&job->chat->framing, whole.text, first, turn.end);
        answers[count++] = (th_answer){i, first, end};
    }
    return count;
}

static value made_up_messages(struct run *run, const char *roles)
{
    value messages = {LIST};
    for (int i = 0; roles[i]; i++) {
        const char *role = roles[i] == 'a' ? "assistant" : roles[i] == 'u' ? "user" : "system";
        const char content[] = {(char)('A' + i), '\0'};
        value message = with_entry(run, (value){DICT, i + 1}, word("role"), word(role));
        value text = roles[i] == 'a' ? word(MARK) : copy_string(run, word(content));
        push(run, &messages, with_entry(run, message, word("content"), text));
    }
    return messages;
}

/* From what follows an earlier answer in its turn, and what follows the last to the text's end. */
static value choose_closing(value earlier, value last, value eos_token)
{
    value closing = trim(last, BOTH), other = trim(earlier, BOTH);
    if (!closing.count || (other.count && starts_with(closing, other)))
        closing = other;
    int64_t eos = eos_token.count ? find(closing, eos_token) : -1;
    if (eos >= 0)
        closing.count = eos + eos_token.count;
    return closing.count ? closing : earlier;
}

struct framing find_framing(struct job *job, const char *roles)
{
    value messages = made_up_messages(&job->run, roles);
    struct rendering r =
        keep(job, render_messages(job, messages, messages.count, false), messages.count);
    struct search s = {job, messages, messages, r, r};
    const int answers[] = {(int)(strchr(roles, 'a') - roles), (int)messages.count - 1};
    struct framing framing;
    for (int i = 0; i < TH_COUNT(answers); i++) {
        value turn = marked_turn(&s, answers[i]);
        framing.endings[i] = from(turn, find(turn, word(MARK)) + word(MARK).count);
    }
    struct turn turn = find_turn(job, messages, r, answers[0]);
    framing.opening =
        part(r.text, turn.first, th_max(turn.first, find_first(&s, answers[0], turn)));
    /* Some templates end with a prompt, asked or not. */
    value last = from(r.text, framing.endings[1].text - r.text.text);
    value opening = trim(framing.opening, BOTH);
    if (opening.count && find(last, opening) >= 0)
        last.count = find(last, opening);
    framing.closing = choose_closing(framing.endings[0], last, job->chat->eos_token);
    return framing;
}
