from simulator.tour import main

main()
