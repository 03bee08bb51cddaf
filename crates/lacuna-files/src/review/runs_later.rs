//! The files that the host would run, or take commands from, without the user's asking. No such list is complete.

use std::path::Path;
use std::sync::LazyLock;

/// Each matches the end of a path, or with a slash at its end, any folder on it.
const PLACES: &str = "
    .git .git/config .git/config.worktree .git/commondir .git/hooks/ .githooks/ .husky/ .gitconfig .gitmodules
    .pre-commit-config.yaml .github/workflows/ .gitlab-ci.yml .hg/hgrc .hgrc
    .profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bashrc.d/ .zshrc .zshenv .zprofile
    .zlogin .zlogout .cshrc .tcshrc .kshrc .login .inputrc .envrc .pam_environment .config/fish/ profile.d/
    .xinitrc .xprofile .xsession .xsessionrc autostart/ systemd/ environment.d/ cron.d/ crontab .forward .mailcap
    .ssh/ .vimrc .exrc .nvim.lua .vim/ .config/nvim/ .emacs .emacs.d/ .dir-locals.el .tmux.conf .screenrc .gdbinit
    .vscode/ .idea/ .devcontainer/ .cargo/config .cargo/config.toml .npmrc .yarnrc.yml .rprofile
    sitecustomize.py usercustomize.py bin/activate .config/lacuna/";
const EXTENSIONS: [&str; 2] = [".desktop", ".pth"];

/// Some file systems ignore letter case.
fn lowercase(path: &Path) -> String {
    path.to_string_lossy().to_lowercase()
}

pub fn runs_later(path: &Path) -> bool {
    static SEARCHED: LazyLock<Vec<std::path::PathBuf>> = LazyLock::new(|| {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&folders).filter_map(|it| super::resolve(&it).ok()).collect()
    });
    let text = lowercase(path);
    let is_at = |place: &str| match place.strip_suffix('/') {
        Some(folder) => format!("{text}/").contains(&format!("/{folder}/")),
        None => text.strip_suffix(place).is_some_and(|it| it.ends_with('/')),
    };
    let is_submodules =
        text.contains("/.git/") && (text.contains("/hooks/") || text.ends_with("/config"));
    // `git init` makes these, and git ignores them.
    let is_sample = is_submodules && text.ends_with(".sample");
    !is_sample && (is_submodules || PLACES.split_whitespace().any(is_at))
        || EXTENSIONS.iter().any(|it| text.ends_with(it))
        || SEARCHED.iter().any(|folder| path.parent() == Some(folder))
}

#[cfg(test)]
mod tests {
    #[test]
    fn hooks_and_start_up_files_are_marked_and_ordinary_work_is_not() {
        let marked =
            |paths: &str| paths.split(' ').filter(|it| super::runs_later(it.as_ref())).count();
        assert_eq!(
            marked(
                "/p/.git/hooks/pre-commit /p/.GIT/Config /p/.git/modules/m/hooks/x /h/.bashrc /h/.ssh /p/a.desktop /usr/bin/ls"
            ),
            7
        );
        assert_eq!(
            marked(
                "/p/.git/hooks/update.sample /p/.git/index /p/.gitignore /p/hooks/x /p/my.profile /p/config"
            ),
            0
        );
    }
}
