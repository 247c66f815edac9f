"""Draws pairs of distinct sentences at random, as a table for `interpolate --pairs`.

python examples/random_pairs.py data/corpora/nlvr2/data/test1.json 50 > pairs.csv
"""

import csv
import random
import sys

from etils import epath

from mixmatch_jax import read_sentences

if __name__ == "__main__":
    _, source, count = sys.argv
    drawn = random.Random(0).sample(read_sentences(epath.Path(source)), 2 * int(count))
    csv.writer(sys.stdout).writerows([("start", "end"), *zip(drawn[::2], drawn[1::2], strict=True)])
