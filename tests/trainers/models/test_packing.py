from hypothesis import given
from hypothesis import strategies as st

from curricle_trainers.models.packing import pack, pack_tree, split_across_ranks

tokens = st.lists(st.integers(0, 2), max_size=6).map(tuple)
sequences = st.lists(st.tuples(tokens, tokens.filter(len)), min_size=1, max_size=12).map(sorted)


@given(sequences)
def test_every_tail_sees_exactly_its_own_context(pairs):
    spans, _ = pack(*zip(*pairs, strict=True))
    for (context, tail), span in zip(pairs, spans[-len(pairs) :], strict=True):
        assert sum((spans[i].tokens for i in span.ancestors), ()) == context
        assert (span.tokens, span.position) == (tail, len(context))


def test_what_prompts_have_in_common_is_laid_out_once():
    spans, _ = pack([(1, 2, 3), (1, 2, 3), (1, 2, 4)], [(7,), (8,), (9,)])
    assert [span.tokens for span in spans] == [(1, 2), (3,), (4,), (7,), (8,), (9,)]


@given(sequences, st.integers(1, 30), st.integers(1, 4))
def test_ranks_get_equally_many_batches_within_the_budget_and_every_sequence_once(pairs, budget, ranks):
    dealt = split_across_ranks([context for context, _ in pairs], [len(tail) for _, tail in pairs], budget, ranks)
    assert len({len(batches) for batches in dealt}) == 1
    assert [i for batches in dealt for batch in batches for i in batch] == list(range(len(pairs)))
    for batch in (batch for batches in dealt for batch in batches if len(batch) > 1):
        spans, _ = pack(*zip(*(pairs[i] for i in batch), strict=True))
        assert sum(len(span.tokens) for span in spans) <= budget


def test_micro_batches_are_as_even_as_their_number_allows():
    contexts = [(i,) for i in range(6)]
    assert split_across_ranks(contexts, [9] * 6, 50, 1) == [[[0, 1, 2], [3, 4, 5]]]


@given(st.lists(tokens.filter(len), min_size=1, max_size=12))
def test_a_tree_has_each_prefix_once_and_each_token_sees_its_own(batch):
    spans, places = pack_tree(batch)
    prefixes = []
    for span in spans:
        before = tuple(token for i in span.ancestors for token in spans[i].tokens)
        assert span.position == len(before)
        prefixes += [before + span.tokens[: i + 1] for i in range(len(span.tokens))]
    assert len(prefixes) == len(set(prefixes))
    for sequence, own in zip(batch, places, strict=True):
        assert [prefixes[place] for place in own] == [sequence[: i + 1] for i in range(len(sequence))]
