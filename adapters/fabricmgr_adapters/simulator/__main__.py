from fabricmgr_adapters.simulator.main import main

main()
