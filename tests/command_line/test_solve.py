import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog

SAVED_V1 = Path(__file__).with_name("result_v1.npz")


def full_lp(cost, weights):
    cells = np.indices(cost.shape).reshape(cost.ndim, -1)
    rows = [cells[axis] == at for axis, own in enumerate(weights) for at in range(len(own))]
    return linprog(cost.ravel(), A_eq=np.array(rows), b_eq=np.concatenate(weights)).fun


@pytest.fixture
def problem(folder):
    rng = np.random.default_rng(0)
    cost = rng.random((3, 4, 5))
    weights = [rng.dirichlet(np.ones(n)) for n in cost.shape]
    np.savez("p.npz", cost=cost, **{f"weights_{axis}": w for axis, w in enumerate(weights)})
    return cost, weights


def test_an_exact_result_holds_its_own_proof(mmot_cli, problem):
    cost, weights = problem
    printed = mmot_cli("solve p.npz -o out --json").json
    assert printed["value"] == pytest.approx(full_lp(cost, weights))
    with np.load("out", allow_pickle=False) as saved:
        assert (saved["version"], saved["status"]) == (1, "optimal")
        assert saved["reg"] == 0
        assert saved["mass"] @ cost[tuple(saved["indices"].T)] == pytest.approx(printed["value"])
        potentials = [saved[f"potentials_{axis}"] for axis in range(3)]
        with np.load(SAVED_V1) as first:
            assert set(first.files) <= set(saved.files)
    assert (cost - sum(np.ix_(*potentials))).min() > -1e-9
    assert sum(f @ w for f, w in zip(potentials, weights)) == pytest.approx(printed["value"])


def test_an_entropic_result_is_the_gibbs_plan_of_its_potentials(mmot_cli, problem):
    cost, weights = problem
    assert "converged" in mmot_cli("solve p.npz -o out.npz --reg 0.1 --tol 1e-10").out
    with np.load("out.npz") as saved:
        total = sum(np.ix_(*(saved[f"potentials_{axis}"] for axis in range(3))))
        gibbs = np.einsum("i,j,k->ijk", *weights) * np.exp((total - cost) / saved["reg"])
        np.testing.assert_allclose(saved["plan"], gibbs, atol=1e-9)
        np.testing.assert_allclose(saved["plan"].sum((0, 1)), weights[2], atol=1e-9)


def test_a_result_of_the_first_version_still_starts_a_solve(mmot_cli, problem):
    ran = mmot_cli("solve p.npz --json --init", SAVED_V1)
    assert ran.json["value"] == pytest.approx(full_lp(*problem))
    np.savez("new.npz", version=2)
    assert "newer mmot" in mmot_cli.error("solve p.npz --init new.npz")
    np.savez("other.npz", x=2)
    assert "not a result" in mmot_cli.error("solve p.npz --init other.npz")


def test_a_free_axis(mmot_cli, problem):
    cost, weights = problem
    np.savez("p.npz", cost=cost, weights_0=weights[0], weights_1=weights[1])
    value = mmot_cli("solve p.npz --free 2 --json").json["value"]
    assert value == pytest.approx(full_lp(cost.min(2), weights[:2]))


def test_partial_and_unbalanced_transport(mmot_cli):
    np.savez("p.npz", cost=[[1, 5], [5, 2]])
    assert mmot_cli("solve p.npz --mass 0.6 --json").json["value"] == pytest.approx(0.5 + 0.2)
    np.savez("p.npz", cost=[[3]])
    mmot_cli("solve p.npz --reg 1 --unbalanced 1 -o out.npz")
    with np.load("out.npz") as saved:  # the mass m minimises 3 m + 3 (m log m - m + 1)
        assert saved["plan"].item() == pytest.approx(np.exp(-1), rel=1e-4)


def test_missing_the_tolerance_is_an_error_unless_asked(mmot_cli, problem):
    line = "solve p.npz -o out.npz --reg 1e-3 --max-iter 1 --tol 1e-12"
    assert "--no-strict" in mmot_cli.error(line)
    ran = mmot_cli(f"{line} --no-strict --json")
    assert ran.json["converged"] is False
    assert "stopped early" in ran.err


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"C": np.eye(2)}, "the arrays are ['C']"),
        ({"cost": np.eye(2), "a": [1, 3], "b": [2, 2]}, "weights_0, weights_1"),
        ({"cost": np.eye(2), "weights_1": [1, 3], "weights_2": [2, 2]}, "unknown arrays"),
        ({"cost": np.array([[1, None]])}, "pickled"),
        ({"cost": [["1", "2"]]}, "real numbers"),
        ({"cost": [[np.nan, 1], [1, 0]]}, "NaN"),
        ({"cost": np.eye(2), "weights_0": [1, 1, 1]}, "weights"),
    ],
)
def test_bad_problems(mmot_cli, arrays, message):
    np.savez("p.npz", **arrays)
    assert message in mmot_cli.error("solve p.npz -o out.npz")


def test_files_that_are_not_archives(mmot_cli, write):
    write("p.npz", "1,2\n3,4\n")
    assert "numpy.savez" in mmot_cli.error("solve p.npz")
    assert "No such file" in mmot_cli.error("solve q.npz")


def atoms(path):
    rows = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)
    return rows[np.lexsort(rows.T[::-1])]


def test_barycenter_on_the_line(mmot_cli, write, folder):
    write("a.csv", "x,n\n2,3\n0,1\n")
    write("b.tsv", "8\n10\n")
    ran = mmot_cli("barycenter a.csv b.tsv --weight n --barycenter-weights 1 3 -o c.csv --json")
    assert (folder / "c.csv").read_text() == "x,weight\n6.0,0.25\n6.5,0.25\n8.0,0.5\n"
    assert ran.json["value"] == pytest.approx(3 / 16 * (64 / 4 + 36 / 4 + 64 / 2))


def test_barycenter_in_the_plane_against_the_full_lp(mmot_cli, write):
    points = np.random.default_rng(1).random((3, 4, 2))
    lines = [f"m{i},{x!r},{y!r}\n" for i in range(3) for x, y in points[i].tolist()]
    write("a.csv", "".join(["measure,x,y\n", *lines]))
    cost = np.reshape([np.var(t, axis=0).sum() for t in itertools.product(*points)], (4, 4, 4))
    value = mmot_cli("barycenter a.csv --by measure -o b.csv --json").json["value"]
    assert value == pytest.approx(full_lp(cost, np.full((3, 4), 0.25)))
    found = atoms("b.csv")
    np.testing.assert_allclose(found[:, 2] @ found[:, :2], points.mean((0, 1)))
    # What is written can be read: a measure is its own barycenter.
    mmot_cli("barycenter b.csv b.csv -o c.csv")
    np.testing.assert_allclose(atoms("c.csv"), found)


def test_fixed_support_and_draws(mmot_cli, write):
    write("a.csv", "x,y\n0,0\n0,4\n")
    write("b.csv", "x,y\n2,0\n2,4\n")
    write("grid.csv", "y,x\n0,1\n3,1\n9,9\n")
    mmot_cli("barycenter a.csv b.csv --support grid.csv -o c.csv")
    found = atoms("c.csv")
    np.testing.assert_allclose(found[found[:, 2] > 0], [[1, 0, 0.5], [1, 3, 0.5]])
    mmot_cli("barycenter a.csv b.csv --reg 0.1 --sample 50 --seed 0 -o c.csv")
    assert {tuple(row) for row in atoms("c.csv")} == {(1, 0, 0.02), (1, 4, 0.02)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.csv", "--by"),
        ("a.csv a.csv --barycenter-weights 1", "1 values for 2 measures"),
        ("a.csv a.csv --column z", "the columns are 'x', 'y'"),
        ("a.csv a.csv -o ./a.csv", "also an input"),
        ("a.csv a.csv --sample 0", "--sample"),
        ("a.csv a.csv --reg -1", "reg"),
        ("a.csv missing.csv", "missing.csv: No such file"),
        ("a.csv .", "directory"),
    ],
)
def test_bad_barycenters(mmot_cli, write, line, message):
    write("a.csv", "x,y\n0,0\n0,4\n")
    assert message in mmot_cli.error(f"barycenter {line}")


def test_pictures(mmot_cli, problem, write, folder):
    pytest.importorskip("matplotlib")
    write("_a$1$.csv", "$x_$\n0\n4\n")
    mmot_cli("solve p.npz --plot a.svg")
    mmot_cli("barycenter _a$1$.csv _a$1$.csv --plot b.svg")
    assert "relative gap" in (folder / "a.svg").read_text()
    assert "_a$1$.csv" in (folder / "b.svg").read_text()


def test_demo_runs_each_method(mmot_cli):
    line, exact, entropic = mmot_cli("demo --json").json
    assert [row["method"] for row in (line, exact, entropic)] == ["quantile", "exact", "sinkhorn"]
    assert all(row["converged"] for row in (line, exact, entropic))
    assert exact["value"] < entropic["value_linear"] < entropic["value"]


def test_random_square(mmot_cli, data_file):
    ran = mmot_cli("barycenter --by measure --json", data_file("random_square.csv"))
    assert ran.json["value"] == pytest.approx(0.225571579, abs=1e-9)


@pytest.mark.parametrize("options", ["--column x --column X", "--seed -1 --sample 2"])
def test_a_mistaken_barycenter_option_is_named(mmot_cli, write, options):
    write("a.csv", "x,y\n1,2\n")
    assert options.split()[0] in mmot_cli.error(f"barycenter a.csv a.csv {options}")
