from gpuslice_cli.main import app

app(prog_name="gpuslice")
