"""Time the fast solver beside Clarabel, SCS and the peers, at scale, and on the variants.

Use a quiet machine.
"""

import os
import warnings
from pathlib import Path

import um2l_cvx as um
from validation._common import experiment_parser
from validation.speed import conic, further, large, peers, scale, targets, variants
from validation.speed._large_case import Setting
from validation.speed._plots import plot_races, plot_scaling
from validation.speed._timing import ONE_THREAD

SECTIONS = ("conic", "further", "large", "peers", "scale", "targets", "variants")


def main() -> None:
    parser = experiment_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--peers", type=Path, help="where to keep the peers' environments")
    parser.add_argument("--figures", type=Path, default=Path("validation/speed/figures"))
    conic.add_options(parser)
    large.add_options(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore", um.ConvergenceWarning)  # the tables mark every shortfall
    warnings.simplefilter("ignore", um.DataWarning)
    if "scale" in args.only:
        curve = scale.scaling_curve(args.data, args.quick)
        if not args.quick:
            plot_scaling(curve, args.figures / "scaling.png")
    os.environ.update(ONE_THREAD)  # for child processes, and for libraries not loaded yet
    if "targets" in args.only:
        targets.run(Setting(args.data, args.quick), args.peers)
    if "large" in args.only:
        large.run(args)
    if "variants" in args.only:
        variants.run(args.data, args.quick)
    if "further" in args.only:
        further.run(args.data, args.peers, args.quick)
    if "peers" in args.only:
        races = peers.run(args.peers, args.quick)
        if not args.quick:
            plot_races(races, args.figures / "gap-against-time.png")
    if "conic" in args.only:
        conic.run(args)


if __name__ == "__main__":
    main()
