"""The verdicts of the grader `math`. The expected ones are model-labelled."""

import pytest

from curricle_datasets.graders.base import GRADERS
from curricle_datasets.problem import Grade, Problem

grade = GRADERS["math"].grade


def table(text):
    """Returns (gold, answer, verdict) for rows of `gold ¦ right ¦ wrong`. A `§` parts two answers."""
    rows = ([cell.strip() for cell in line.split("¦")] for line in text.strip().splitlines())
    return [
        (gold, answer.strip().replace("⏎", "\n"), verdict)
        for gold, *cells in rows
        for cell, verdict in zip(cells, (True, False), strict=True)
        for answer in cell.split("§")
        if answer.strip()
    ]


BOXED = {
    "a variable is no unit": r"""
        2 \pi r h ¦ 2 h \pi r § 2\pi rh § 2 \pi r h \text{ cm}^2 ¦ 2 \pi r § 2 \pi § 2 \pi R h
        x^2+3t ¦ 3t + x^2 ¦ x^2+3 § x^2 + 3s
        5 + 2c ¦ 2c+5 ¦ 7 § 5 + 2
        1+2\mathrm{i} ¦ 2i + 1 § 1 + 2\text{i} ¦ 3 § 1 - 2i
        3\mathrm{e} ¦ 3e ¦ 3
        4 ¦ 4 \text{ m} § 4\,\mathrm{kg} § 4 cm § 4 apples § \$4 § 4^\circ ¦ 4t § 4 m § 4 mg § 4ab § 4\mathrm{x}
        4 ¦ ¦ 4 abcd
        \frac{1}{2} m g h ¦ \frac{mgh}{2} ¦ \frac{1}{2} m g § \frac{1}{2}
        2 \pi hr ¦ 2 \pi r h ¦ 2 \pi
        2 ¦ ¦ 2 sec x § 2\mathrm{d}x § 2 alpha § 2\mathrm{AB} § 2^\circ x
        3 a b ¦ 3ba ¦ 3 § 3a
        a + 2d ¦ 2d + a ¦ a + 2
        2 b c d ¦ 2 d c b § 2dbc ¦ 2 b c
        R - r ¦ -r + R ¦ 0 § r - R
        f'(x) ¦ ¦ f(x)
    """,
    "a unit may be left out, but not changed": r"""
        5 \text{ cm} ¦ 5 § 5cm § 5 \mathrm{~cm} § 5 centimeters ¦ 5 \text{ m} § 5 km § 5 \text{ cm}^2 § 5 m
        5 \text{ m} ¦ 5 m § 5 \text{ meters} ¦ 5 s § 5 \text{ miles}
        15\mbox{ cm}^2 ¦ 15 \text{ square centimeters} § 15 cm² § 15\text{ cm^2} ¦ 15 \text{ cm}^3 § 15 cm
        3 \mathrm{~m} / \mathrm{s} ¦ 3 m/s § 3 \text{ m s}^{-1} § 3 ¦ 3 \text{ km/h} § 3 \text{ m/s}^2
        \$18 ¦ 18 dollars § 18.00 ¦ 18 \text{ cents} § €18
        30^\circ ¦ 30 § 30° § 30 \text{ degrees} ¦ 30 \text{ radians} § 30\%
        20^\circ C ¦ 20 °C § 20^{\circ}\text{C} ¦ 20^\circ F
        2 \text{ mW} ¦ ¦ 2 \text{ MW}
        3.6 hours ¦ 3.6 § 3.6 \text{ h} ¦ 3.6 minutes
        7 ¦ 7 \text{ red balls} ¦ 7 \text{ million} § 7 \text{ or more} § 7 \text{ (or 8)} § 7 \text{ thirds}
        7 ¦ ¦ 7 squared
        7000000 ¦ 7 \text{ million} § 7,000,000 § 7 000 000 ¦ 7 billion
    """,
    "letters keep their order": r"""
        BDAC ¦ \text{BDAC} § B D A C ¦ ABCD § \text{DBAC}
        listen ¦ \text{Listen} ¦ silent
        \text{no} ¦ No ¦ on
        B, D, A ¦ B,D,A ¦ A, B, D
        \angle ABC ¦ ¦ \angle BAC
        1A2B ¦ ¦ 2A1B
        B-D-A ¦ ¦ B-A-D
        B > D > A ¦ A < D < B ¦ D > B > A
        Ann beats Bo ¦ ¦ Bo beats Ann
        \text{(C)} ¦ C § (c) § \textbf{(C)} ¦ D § C, D
        xy ¦ yx ¦ x
        \vec{a}\times\vec{b} ¦ ¦ \vec{b}\times\vec{a}
        3 1 2 ¦ ¦ 1 2 3 § 6 § 312
    """,
    "a time or a date is no arithmetic": r"""
        2:30 ¦ 02:30 § 2:30 \text{ pm} ¦ 1:15 § \frac{1}{15} § 4:60
        \text{4:30 p.m.} ¦ 4:30 PM § 16:30 § 4:30 ¦ 4:30 \text{ a.m.} § 2:15 pm
        12:00 ¦ 12 pm ¦ 1:00
        3:4 ¦ \frac34 § 6:8 ¦ 4:3
        9:16 ¦ \frac{9}{16} ¦ 16:9
        45:30 ¦ ¦ 30:20 § 1.5
        1:2:3 ¦ 2:4:6 ¦ 1:3:2 § \frac16
        2024-01-05 ¦ ¦ 2024-05-01 § 2018
        3 \text{ ft } 4 \text{ in} ¦ 3 ft 4 in ¦ 2 \text{ ft } 6 \text{ in}
        3 hours 20 min ¦ ¦ 20 hours 3 min
        3/4/2020 ¦ ¦ 6/8/2020
    """,
    "a percent sign counts": r"""
        \frac{1}{2} ¦ 50\% § 50 \text{ percent} ¦ 0.5\% § \frac12 \%
        0.2\% ¦ 0.002 ¦ 0.2 § 20\%
        25\% ¦ 25 § 0.25 § \frac14 ¦ 0.25\% § 2500\% § 25 \text{ cm}
        1 ¦ 100\% ¦ 1\%
    """,
    "a list keeps its repeats, and a tuple its order": r"""
        2,2,5 ¦ 5, 2, 2 ¦ 2,5,5 § 2, 5 § 2,2,5,5
        7 ¦ x = 7 § 3 + 4 = 7 § \textbf{(B)}\ 7 § a + b = 7 ¦ 7, 8 § 7 \text{ or } 8 § \pm 7 § 2x = 7 § 3 = 7
        7 ¦ ¦ x > 7 § x \ne 7
        (1, 2) ¦ \left(1,2\right) § x = 1, y = 2 § (x, y) = (1, 2) ¦ (2, 1) § [1, 2] § \{1, 2\} § y = 1, x = 2
        (1, 2) ¦ ¦ 2, 1
        x = 1, y = 2 ¦ y = 2, x = 1 § (1, 2) § (x,y) = (1,2) ¦ 2, 1 § x = 2, y = 1 § (y, x) = (1, 2)
        1 \pm \sqrt{19} ¦ 1 - \sqrt{19}, 1 + \sqrt{19} ¦ 1 + \sqrt{19}
        \{1, 2\} ¦ 2, 1 § x_1 = 2, x_2 = 1 § x \in \{2, 1\} ¦ \{1\} § (1, 2)
        (1,1), (3,2) ¦ (3,2) \text{ and } (1,1) ¦ (1,1), (2,3)
        x_1 = 1, x_2 = 2 ¦ 1, 2 ¦ 2, 1
        n=2, 3, 4 ¦ 4, 3, 2 ¦ n=1, 2, 3
        1, 2, \ldots, n ¦ ¦ 1, 2, n § 2, 1, \ldots, n
        (12,102) ¦ (12, 102) ¦ 12102
        58,500 ¦ 58500 § 58{,}500 ¦ 500, 58
        \begin{pmatrix} 1/2 \\ 3 \end{pmatrix} ¦ \begin{bmatrix} 0.5 \\ 3 \end{bmatrix} ¦
        \begin{pmatrix} 1/2 \\ 3 \end{pmatrix} ¦ ¦ \begin{pmatrix} 3 \\ 1/2 \end{pmatrix}
    """,
    "an inequality is its interval": r"""
        [3, \infty) ¦ m \geq 3 § 3 \le m § m \in [3, +\infty) § \{x \mid x \ge 3\} ¦ m > 3 § m \le 3 § 3
        [3, \infty) ¦ ¦ (3, \infty)
        -1 < x \le 2 ¦ (-1, 2] § 2 \geq x > -1 ¦ [-1, 2] § -1 < y \le 2 § -1, 2
        (-\infty, 2) \cup (3, \infty) ¦ x < 2 \text{ or } x > 3 § (3,\infty)\cup(-\infty,2) ¦ x < 2 § 2 < x < 3
        x < 1 \text{ or } x > 3 ¦ x > 3 or x < 1 ¦ x < 1 \text{ and } x > 3
        x + y < 3 ¦ 6 > 2x + 2y ¦ x + y > 3 § x + y \le 3 § -x - y < -3
        \mathbb{R} ¦ (-\infty, \infty) ¦ (0, \infty)
        x \neq 2 ¦ 2 \ne x ¦ x = 2 § 2
    """,
    "values are compared exactly": r"""
        2x+4y-3=0 ¦ y = -1/2*x + 3/4 ¦ 2x + 4y + 3 = 0 § 0
        y = 2x + 3 ¦ 2x + 3 § y - 3 = 2x ¦ x = 2y + 3
        4\sqrt{2} ¦ 4 sqrt(2) § \sqrt{32} § 4√2 § 4\sqrt2 \approx 5.66 ¦ 4 § 5.66
        4 ¦ \text{4} § 2(2) § 2**2 ¦ 4\sqrt(2) § 4.0000001 § \int_0^4 1 dx § 4!
        6 ¦ 2(3) § \binom{2}{1}\binom{3}{1} ¦ 2(4) § 3 3 § \binom{2}{1}\binom{4}{1} § 6^T
        \pi(r + h) ¦ \pi r + \pi h ¦ \pi r h
        10^-3 ¦ 0.001 ¦ 7
        2\frac{1}{2} ¦ 2.5 § 2 1/2 § \frac52 ¦ 1 § 21/2
        \frac{1}{3} ¦ 0.\overline{3} ¦ 0.\overline{34}
        \sqrt{1/n} ¦ \frac{1}{\sqrt{n}} ¦ \frac{1}{n}
        |x| ¦ \sqrt{x^2} ¦ x
        \lfloor \log_2 n \rfloor + 1 ¦ 1 + \lfloor \log_2 n \rfloor ¦ \lceil \log_2 n \rceil
        n(n-1) ¦ n^2 - n ¦ n^2
        \frac{1}{2^{99}} ¦ 2^{-99} ¦ \frac{1}{2^{98}} § 0
        \frac{1}{2004!} ¦ ¦ \frac{1}{2006!}
        2^{1000} + \sqrt2 ¦ ¦ 2^{1000} + \sqrt3
        1 - \frac{1}{\mathrm{e}} ¦ 1 - e^{-1} ¦ 1 + \frac{1}{\mathrm{e}}
        \frac{1+i}{1-i} ¦ i ¦ -i
        \sqrt{3 + 2\sqrt2} ¦ 1 + \sqrt2 ¦
        \sin^2 x ¦ 1 - \cos^2 x ¦ \sin x^2
        \frac{dy}{dx} ¦ ¦ 0
        0.5 ¦ .50 § {0.5} ¦ 0.5000004
        -2 ¦ \sqrt[3]{-8} ¦ \sqrt{-4}
        12 ¦ 12th § 12^{\text{th}} ¦ 12k
        52_8 ¦ 52 ¦ 42
        \infty ¦ +\infty § infinity ¦ -\infty § \frac{1}{0}
    """,
}

COMPLETIONS = {
    "hashes": r"""
        18 ¦ #### 18⏎⏎So she makes 18 dollars from 9 eggs. § ####18 § #### $18 § 9 * 2⏎#### 18 dollars ¦
        18 ¦ ¦ #### 17⏎Not 18 § #### 18 or 19
        18 ¦ #### 1. Count⏎We get 18. § #### Final Answer⏎18 § #### 17⏎No, 9 * 2.⏎#### 18 § ####⏎18 ¦
        18 ¦ ¦ #### 18. Count⏎We get 3. § #### 18⏎#### 17
        18 ¦ \boxed{18}⏎#### Done § #### ✅ Answer⏎18 § \boxed{18}. Check the answer:⏎1. Add ¦
        yes ¦ #### Yes ¦ #### no
    """,
    "tags": r"""
        34 ¦ <think>so $x=4$</think><answer>34</answer> § <answer>⏎34⏎</answer> 5 § <answer>It is 34.</answer> ¦
        34 ¦ ¦ 34 <answer>4</answer>
        34 ¦ <answer>\boxed{34}</answer> § \boxed{3} <answer>34</answer> ¦ <answer>33 or 34</answer>
        34 ¦ ¦ <answer>33⏎34</answer> § 34<answer></answer>
        34 ¦ <answer>34 ¦ <answer>33</answer><answer>34</answer> § <answer>not 34</answer>
        x + y ¦ <answer>y + x</answer> ¦ <answer>x</answer>
    """,
    "thinking": r"""
        9 ¦ <think>maybe \boxed{8}, hmm no</think> The answer is 9. § \boxed{8}</think>9 ¦
        9 ¦ ¦ \boxed{9}</think> It is 8. § \boxed{9}</think>No idea.
    """,
    "phrases": r"""
        7500 ¦ The answer is $7{,}500. § The answer is 7,500, from 3 lots. § Answer: \$7500 § 答案是7500。 ¦
        7500 ¦ {"answer": "7500"} ¦ The answer is 7500 million.
        73 ¦ 2*234 = 468⏎So answer is consistent.⏎✅ Final Answer: **73** § **Answer:** 73 ¦
        73 ¦ The answer is 73. That took 2 steps. ¦ The answer is not 73.
        73 ¦ \boxed{72}. No, wait. The answer is 73. § \boxed{73}. This answer is right for 2 reasons. ¦
        73 ¦ ¦ \boxed{73}. No, wait. The answer is 72.
        5 ¦ The answer is 5 (2 + 3). § The answer is 5, not 6. § So there are 5 in all. ¦ The answer is 5 or 6.
        5 ¦ ¦ It is 4 or maybe 5. § It is more than 5.
        5 ¦ So x = 5. § We walk 5 km. § It is $5$. ¦ The answer is 5 pi. § It is 5x. § It is 3 4 5 § It is -5
        5 ¦ ¦ It is 1/5 § It is negative 5
        \frac{\sqrt3}{3} ¦ The answer is sqrt(3)/3 § So we get \( \frac{1}{\sqrt{3}} \). ¦
        \frac{\sqrt3}{3} ¦ The answer is:⏎\[⏎\frac{\sqrt3}{3}⏎\] ¦ It is $\sqrt3$.
        2 \pi r h ¦ The answer is $2 \pi r h$. § It is $2\pi h r$ in all. ¦ The answer is $2 \pi r$.
        3x-y+13=0 ¦ 3*x-1*y+13=0 ¦ 3x + 4y + 14=0
        12 ¦ So 3 legs x 4 = <<3*4=12>>12 legs. § It takes 12 times. ¦ It is twice 12.
        12 ¦ ¦ The answer is 12 and a half. § It is - 12
        12 ¦ ¦ It is 11 pears or 12 pears. § The answer is the square root of 12. § The answer is 12 times x.
        12 ¦ ¦ \boxed{12} or 13
        even ¦ The answer is even. § Even ¦ The answer is odd.
    """,
    "several boxes": r"""
        7, 12 ¦ The roots are $\boxed{7}$ and $\boxed{12}$. § $x = \boxed{12}$ or $x = \boxed{7}$ ¦ \boxed{7}
        7, 12 ¦ ¦ \boxed{7}, \boxed{12}, \boxed{5}
        7, 12 ¦ The least is \boxed{7} and the greatest is \boxed{12}. ¦ \boxed{7}, no wait, \boxed{12}
        12 ¦ \boxed{12}⏎\[\boxed{12}\] § \boxed{7}, so the area is \boxed{12} ¦ \boxed{7} and \boxed{12}
        12 ¦ ¦ \boxed{7}, or maybe \boxed{12}
        12 ¦ \boxed{\boxed{12}} § \boxed{12} or \boxed{12.0} ¦ \boxed{11}\boxed{12} § \boxed{11}⏎\boxed{12}
        12 ¦ ¦ \boxed{12} \boxed{1
    """,
}


def misjudged(rows, form="{}"):
    return [row for row in table(rows) if grade(form.replace("{}", row[1]), row[0], False).correct != row[2]]


@pytest.mark.parametrize("rule", BOXED)
def test_a_boxed_answer_is_judged_by_the_rule_that(rule):
    assert misjudged(BOXED[rule], r"So $\boxed{{}}$.") == []


@pytest.mark.parametrize("kind", COMPLETIONS)
def test_the_final_answer_is_found_among(kind):
    assert misjudged(COMPLETIONS[kind]) == []


@pytest.mark.parametrize(
    ("completion", "correct"),
    [
        ("#### 18\nand so", True),
        ("#### 18", False),
        ("<answer>18</answer> and", True),
        ("<answer>18", False),
        ("The answer is 18", False),
        (r"<think>It may be \boxed{18}, but", False),
        (r"</think>\boxed{18} and", True),
    ],
)
def test_a_completion_that_was_cut_off_needs_a_whole_mark(completion, correct):
    assert grade(completion, "18", True).correct == correct


def test_any_mark_but_a_phrase_is_a_good_format():
    completions = (r"\boxed{1}", "#### 1", "<answer>1</answer>", "The answer is 1", "1")
    assert [grade(text, "1", False).format_ok for text in completions] == [True, True, True, False, False]


def test_a_target_repeats_an_answer_that_is_boxed_only_in_the_thinking():
    target = GRADERS["math"].target(Problem("?", "8", r"<think>It is \boxed{8}.</think>"))
    assert grade(target, "8", False) == Grade(True, True, 1)


def test_version_1_keeps_its_verdicts_for_the_folders_that_began_with_it():
    earlier = GRADERS[GRADERS.at("math", {})].grade
    assert earlier(r"\boxed{2 \pi r}", r"2 \pi r h", False).correct
    assert not earlier("#### 18\nFrom 9 eggs.", "18", False).correct
