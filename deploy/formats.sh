# shellcheck shell=bash
# The formats that deploy/package makes. Each takes its files from "$work/files", and leaves one in "$work/out".

summary="Routes a transactional outbox through WebAssembly plugins to feeds and brokers"
# Files get fixed owners and times, so that the same program gives the same packages.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
archive() { tar --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "$@"; }

# stage BINARY: lays out what belongs below a prefix such as /usr, and finds the program's version and the glibc that it needs.
stage() {
  local files=${work:?}/files share=$work/files/share
  install -D --strip "$1" "$files/bin/feedweir"
  version=$("$files/bin/feedweir" --version | sed -n 's/^feedweir //p')
  [ -n "$version" ] || give_up "$1 is not feedweir"
  glibc=$(objdump -p "$files/bin/feedweir" | grep -o 'GLIBC_[0-9]*\.[0-9]*' | cut -d_ -f2 | sort -V | tail -n 1)
  architecture=$(dpkg --print-architecture)

  mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d,doc/feedweir/deploy}
  "$files/bin/feedweir" man "$share/man/man1"
  "$files/bin/feedweir" completions bash >"$share/bash-completion/completions/feedweir"
  "$files/bin/feedweir" completions zsh >"$share/zsh/vendor-completions/_feedweir"
  "$files/bin/feedweir" completions fish >"$share/fish/vendor_completions.d/feedweir.fish"
  cp -R README.md ARCHITECTURE.md LICENSE docs "$share/doc/feedweir"
  cp deploy/{alerts.yaml,compose.yaml,feedweir.toml,feedweir.service} "$share/doc/feedweir/deploy"
  cp LICENSE "$share/doc/feedweir/copyright"
  licences_of_crates >"$share/doc/feedweir/third-party-licences"
  gzip -9n "$share"/man/man1/* "$share/doc/feedweir/third-party-licences"
  chmod -R u=rwX,go=rX "$files"
}

licences_of_crates() {
  local folder heading
  cargo metadata --locked --format-version 1 --filter-platform "${triple:?}" |
    jq -r '.packages[] | select(.source) | "\(.manifest_path | rtrimstr("/Cargo.toml"))\t\(.name) \(.version): \(.license). By \(.authors + [.repository // empty] | join(", "))"' |
    while IFS=$'\t' read -r folder heading; do
      printf '\n======== %s\n\n' "$heading"
      (cd "$folder" && find . -maxdepth 2 -type f -iregex './\(licen[cs]e\|notice\|copying\).*' -print0 | sort -z | xargs -0r cat) | grep -a '' ||
        echo "The crate has no file of its licence, whose standard text stands under other crates here."
    done
}

make_tarball() {
  local name=feedweir-$version-${processor:?}-linux
  archive -czf "$work/out/$name.tar.gz" -C "$work" --transform "s|^files|$name|" files
}

make_deb() {
  local root=$work/deb
  mkdir -p "$root"/{DEBIAN,lib/systemd/system}
  cp -al "$work/files" "$root/usr"
  sed 's|/usr/local/bin/|/usr/bin/|' deploy/feedweir.service >"$root/lib/systemd/system/feedweir.service"
  install deploy/debian/{postinst,prerm,postrm} "$root/DEBIAN"
  (cd "$root" && find lib usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
  sed -e "s|@VERSION@|${version//-/\~}|; s|@ARCHITECTURE@|$architecture|; s|@GLIBC@|$glibc|; s|@SUMMARY@|$summary|" \
    -e "s|@SIZE@|$(du -sk --apparent-size "$root" | cut -f1)|" deploy/debian/control >"$root/DEBIAN/control"
  # Ubuntu's default is zstd, which Debian 11 cannot read.
  dpkg-deb --root-owner-group "-Z${DPKG_DEB_COMPRESSOR_TYPE:-xz}" --build "$root" "$work/out" >/dev/null
}

make_wheel() {
  local name=$work/wheel/feedweir-$version
  mkdir -p "$name".{dist-info,data/scripts,data/data}
  ln "$work/files/bin/feedweir" "$name.data/scripts"
  cp -al "$work/files/share" "$name.data/data"
  printf '%s\n' "Metadata-Version: 2.1" "Name: feedweir" "Version: $version" "Summary: $summary" "License: Apache-2.0" >"$name.dist-info/METADATA"
  printf '%s\n' "Wheel-Version: 1.0" "Generator: feedweir" "Root-Is-Purelib: false" "Tag: py3-none-manylinux_${glibc/./_}_$processor" >"$name.dist-info/WHEEL"
  "${venv:?}/bin/wheel" pack "$work/wheel" --dest-dir "$work/out" >/dev/null
}

# The image has the program, this system's C library, its time zones and its authorities, and no shell.
make_image() {
  local root=$work/root image=$work/image home=/var/lib/feedweir user=8470 deb created
  local reference=$image:$version
  mkdir -p "$work/debs" "$root"/{etc/ssl/certs,var/lib/dpkg/status.d,usr/lib,usr/lib64,tmp} "$work/home"
  ln -s usr/lib usr/lib64 "$root"
  download() (cd "$work/debs" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" libc6 libgcc-s1 tzdata ca-certificates)
  download 2>/dev/null || { apt_install ca-certificates && download; }
  for deb in "$work"/debs/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$root" --exclude=gconv --exclude=./usr/sbin --exclude=./usr/share/man
    # Scanners find the packages' versions here.
    dpkg-deb --field "$deb" >"$root/var/lib/dpkg/status.d/$(dpkg-deb --field "$deb" Package)"
  done
  cat "$root"/usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
  printf '%s\n' "root:x:0:0::/:/sbin/nologin" "feedweir:x:$user:$user::$home:/sbin/nologin" >"$root/etc/passwd"
  printf '%s\n' "root:x:0:" "feedweir:x:$user:" >"$root/etc/group"
  chmod 1777 "$root/tmp"
  chmod 750 "$work/home"

  created=$(date -u -d "@$SOURCE_DATE_EPOCH" +%FT%TZ)
  add_layer() { archive -cf "$work/layer.tar" "$@" && umoci raw add-layer --image "$reference" --history.created "$created" "$work/layer.tar"; }
  umoci init --layout "$image"
  umoci new --image "$reference"
  add_layer -C "$root" .
  add_layer -C "$work" --owner=$user --group=$user --transform "s|^home|${home#/}|" home
  add_layer -C "$work/files" --transform 's|^|usr/|' bin share/doc/feedweir/{copyright,third-party-licences.gz}
  umoci config --image "$reference" --no-history --created "$created" --os linux --architecture "$architecture" \
    --config.user $user:$user --config.workingdir $home --config.volume $home --config.exposedports 8470/tcp \
    --config.env PATH=/usr/bin --config.env HOME=$home --config.entrypoint /usr/bin/feedweir --config.cmd run \
    --config.label "org.opencontainers.image.version=$version" --config.label org.opencontainers.image.licenses=Apache-2.0
  umoci gc --layout "$image"
  name_for_engines "$image" "feedweir:$version"
  archive -cf "$work/out/feedweir-$version-$processor.oci.tar" --mode=a+rX -C "$image" blobs index.json manifest.json oci-layout
}

# name_for_engines LAYOUT NAME: `docker load` reads a list of its own, and containerd an annotation.
name_for_engines() {
  local index blob='"blobs/" + (.digest | sub(":"; "/"))'
  index=$(jq --arg name "$2" '.manifests[0].annotations["io.containerd.image.name"] = "docker.io/library/" + $name' "$1/index.json")
  echo "$index" >"$1/index.json"
  jq --arg name "$2" "[{Config: (.config | $blob), RepoTags: [\$name], Layers: [.layers[] | $blob]}]" \
    "$1/$(jq -r ".manifests[0] | $blob" <<<"$index")" >"$1/manifest.json"
}
