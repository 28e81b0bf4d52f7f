"""What the terms of the tables mean. The page prints those of each table below it."""

TERMS = {
    "in_dist": "In distribution: the mean over the difficulty levels that were trained on.",
    "ood": "Out of distribution: the mean over the levels that were never trained on.",
    "gap": "in_dist less ood: how much is lost outside the levels trained on.",
    "step0_in_dist": "in_dist before training: the model as published, or its warm start.",
    "step0_ood": "ood before training.",
    "trained_on": "The levels that count as in_dist for this row.",
    "capo_switch": "The fraction of the steps in which CAPO trains only on above-average responses. 0 is no CAPO.",
    "epoch": "Passes over the training data.",
    "seeds": "The number of repeated runs that the row is a mean of.",
    "problems": "The number of evaluation problems behind the row.",
    "missing": "The trials that have no result here, and why. They are left out of the mean.",
    "pooled": "What the row is averaged over, with the number of values.",
    "also_differs": "What else differs between the two sides, and could explain the difference.",
    "baseline": "What the row's setting is compared with.",
    "on": "The problems on which it is compared.",
    "difference": "Paired by seed and by problem. For rates it is in percentage points.",
    "verdict": "higher or lower if p_holm is below 0.05, unconfirmed if only p is, and otherwise within noise, "
    "which does not mean that there is no effect.",
    "p": "The chance of a difference this large if there were truly none.",
    "p_holm": "p after Holm's correction for all the rows of the table, whether or not the pickers show them.",
    "detectable": "The true difference that such a study would confirm four times in five, in the unit of difference. "
    ">100 means that there are too few seeds for so many tests.",
    "axis": "What the effect may depend on.",
    "effect": "The difference from the baseline where the axis has the value in at.",
    "other_effect": "The same where it has the value in against. difference is effect less other_effect.",
}
