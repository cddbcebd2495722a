from fabricmgr_adapters.agent.main import main

main()
