from voxfleet.main import main

main()
