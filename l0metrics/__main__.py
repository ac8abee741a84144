from l0metrics.cli import main

main(prog_name="l0metrics")
