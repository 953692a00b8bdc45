# Stands in for the script of this name. Put it and nodesaga.exe in C:\k, and whatever ran the
# script runs nodesaga's reset instead.
$global:LASTEXITCODE = 32 # stays if the program cannot be started
& (Join-Path $PSScriptRoot 'nodesaga.exe') boot --with windows-node-reset --quiet `
    --log-file (Join-Path $PSScriptRoot 'windowsnodereset.log')
exit $LASTEXITCODE
