from fanfold.cli import main

main(prog_name="fanfold")
