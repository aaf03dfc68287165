# Written by opweld. The extension's code is in the folder of this file's name and ".opweld".
import opweld.packaging.installed as _installed

_installed.fill(globals())
del _installed
