from mixmatch_jax.cli.main import main

main()
