"""The static functions that an exported C file may call, in order of definition."""

from secateur.store.export.attributions import MIN_ATTRIBUTION

FUNCTIONS = {
    "fill": "static double fill(double x, double value) { return isnan(x) ? value : x; }",
    "clip": """\
static double clip(double x, double low, double high)
{
    return x < low ? low : x > high ? high : x;
}""",
    "find_category": """\
struct spelling { const char *text; int category; };

/* As strcmp, for `length` bytes of `text`, optionally with its ASCII letters in lower case. */
static int compare_text(const char *text, size_t length, const char *key, int to_lower)
{
    const unsigned char *a = (const unsigned char *)text, *b = (const unsigned char *)key;
    for (; length; a++, b++, length--) {
        const int letter = to_lower && *a >= 'A' && *a <= 'Z' ? *a - 'A' + 'a' : *a;
        if (letter != *b) return letter - *b;
    }
    return -*b;
}

/* Returns the category of `text`, or 0. `table` has two sorted parts: the spellings that are
 * case-sensitive, and those in lower case. */
static int find_category(const char *text, const struct spelling *table, int n_cased, int count)
{
    size_t length = 0;
    int to_lower;
    if (!text) text = "";
    while (*text == ' ') text++;
    while (text[length]) length++;
    while (length && text[length - 1] == ' ') length--;
    for (to_lower = 0; to_lower < 2; to_lower++) {
        int low = to_lower ? n_cased : 0, high = to_lower ? count : n_cased;
        while (low < high) {
            const int middle = low + (high - low) / 2;
            const int order = compare_text(text, length, table[middle].text, to_lower);
            if (order == 0) return table[middle].category;
            if (order < 0) high = middle; else low = middle + 1;
        }
    }
    return 0;
}""",
    "choose_class": """\
/* Writes the softmax of the logits, and returns the class of greatest probability * cost. */
static int choose_class(const double *logits, const double *costs, int count, double *p)
{
    double max_logit = logits[0], total = 0.0;
    int k, best = 0;
    for (k = 1; k < count; k++) if (logits[k] > max_logit) max_logit = logits[k];
    for (k = 0; k < count; k++) total += p[k] = exp(logits[k] - max_logit);
    for (k = 0; k < count; k++) p[k] /= total;
    for (k = 1; k < count; k++) if (p[k] * costs[k] > p[best] * costs[best]) best = k;
    return best;
}""",
    "select_reasons": f"""\
/* Moves up to `n_reasons` of the largest attributions to the results, and returns their number. */
static int select_reasons(double *attributions, const char *const *names, int count, int n_reasons,
                          int adverse_only, const char **reasons, double *contributions)
{{
    int rank, k;
    for (rank = 0; rank < n_reasons; rank++) {{
        double largest = {MIN_ATTRIBUTION};
        int best = -1;
        for (k = 0; k < count; k++) {{
            const double size = adverse_only ? attributions[k] : fabs(attributions[k]);
            if (size > largest) {{ largest = size; best = k; }}
        }}
        if (best < 0) break;
        reasons[rank] = names[best];
        contributions[rank] = attributions[best];
        attributions[best] = 0.0;
    }}
    return rank;
}}""",
}
