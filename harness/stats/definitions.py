"""The report's one-sentence definition of each statistic, keyed by the name of its function."""

DEFINITIONS: dict[str, str] = {
    "sign_test": (
        "Exact sign test: the chance that a fair coin would split the tasks that only one arm solved at "
        "least this unevenly."
    ),
    "sign_flip_test": (
        "Sign-flip test: the chance of a mean difference at least this far from zero if each task's "
        "difference could as well have had the other sign (exact when small, otherwise seeded)."
    ),
    "within_tasks_test": (
        "Permutation test: the chance of an effect at least this far from zero if the arms' labels were "
        "shuffled among each task's runs (exact when small, otherwise seeded)."
    ),
    "holm": "Holm's correction: p-values raised so that the whole family of claims shares one alpha.",
    "binary_interval": (
        "Gaffke's interval for the paired difference in tasks resolved, the counterpart of the sign test."
    ),
    "bounded_mean_interval": (
        "Gaffke's interval for the mean of the tasks' differences, which assumes only that each lies "
        "between −1 and 1; repeats are averaged within their task."
    ),
    "within_tasks_interval": (
        "Welch's interval for the effect on these tasks only, from the spread among each task's repeats, "
        "widened by one contrary run; it needs three repeats."
    ),
    "effect_sequence": (
        "Betting confidence sequence: an interval for the effect that stays valid though it is read after "
        "every task, in the frozen order."
    ),
    "proven_cap": (
        "Capped bound on the claimed cost ratio: Gaffke's bound, or a betting test if it is read after every "
        "task, which allows for unseen runs that cost up to a cap, never below the arm's dearest run."
    ),
    "look_alphas": (
        "Planned looks: up to ten evenly spaced readings, each with a wider interval than a single reading "
        "would have, so that all of them hold together at the stated level."
    ),
    "ratio_interval": (
        "Paired jackknife interval for the ratio of total costs, widened by one more task like the most "
        "lopsided; it needs five tasks, and cannot allow for a kind of runaway that never occurred."
    ),
    "ratio_sequence": (
        "Sequential t interval for the ratio of total costs, wide enough to be read after every task; it "
        "needs ten tasks, and allows for one unseen task at ten times the mean cost, but no worse."
    ),
}
