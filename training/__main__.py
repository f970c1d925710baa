"""python -m training PHOTOGRAPHS: train or resume, then export."""

from training.cli import main

main()
