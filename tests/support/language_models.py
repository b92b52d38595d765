"""A small ARPA file, and the plain way to score with one."""

ARPA = """\\data\\
ngram 1=6
ngram 2=3
ngram 3=1

\\1-grams:
-2.0\t<unk>
-99\t<s>\t-0.3
-0.9\t</s>
-0.5\tab\t-0.2
-0.7\tc\t-0.4
-0.8\tba

\\2-grams:
-0.2\t<s> ab\t-0.6
-0.3\tc ab\t-0.1
-0.4\tc ba

\\3-grams:
-0.1\t<s> ab c

\\end\\
"""


def entries_of(text):
    rows = (line.split("\t") for line in text.splitlines() if "\t" in line)
    return {tuple(words.split()): (float(number), float(*rest)) for number, words, *rest in rows}


def backed_off(entries, words):
    """Each word's log10 probability."""

    def score(gram):
        return entries[gram][0] if gram in entries else entries.get(gram[:-1], (0, 0))[1] + score(gram[1:])

    known = ("<s>", *(word if (word,) in entries else "<unk>" for word in words))
    return [score(known[:end]) for end in range(2, len(known) + 1)]
